// From files to UTF-8, and all that the lexer needs to know about characters and numbers.
#include "frontend/text.h"
#include "base/file.h"
#include "base/work.h"
#include "base/writer.h"
#include <ctype.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { BYTE_ORDER_MARK = 0xfeff };

// The length of the character at `text`, which ends with a zero byte; 0 if it is malformed.
static int decode(const char *text, uint32_t *character) {
  static const uint32_t least[] = {0, 1, 0x80, 0x800, 0x10000};
  const unsigned char *bytes = (const unsigned char *)text;
  int length = bytes[0] < 0x80 ? 1 : bytes[0] < 0xc0 ? 0 : bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
  *character = length > 1 ? bytes[0] & (0xffU >> length) : bytes[0];
  for (int k = 1; k < length; k++) {
    if ((bytes[k] & 0xc0) != 0x80)
      return 0;
    *character = *character << 6 | (bytes[k] & 0x3f);
  }
  bool surrogate = *character >= 0xd800 && *character <= 0xdfff;
  return *character < least[length] || *character > 0x10ffff || surrogate ? 0 : length;
}

const char *tx_read_plain_file(tx_context *context, tx_source *file) {
  struct stat status;
  if (stat(file->path, &status) == 0 && !S_ISREG(status.st_mode))
    return "it is not a plain file";
  return tx_read_file(context, file, TX_LONGEST_SOURCE + 1) ? NULL : tx_format(context, "%m");
}

static const char *encoding_of(const tx_source *raw) {
  static const struct {
    const char *bytes, *encoding;
    size_t length;
  } marks[] = {{"\xff\xfe\0\0", "UTF-32LE", 4},
               {"\0\0\xfe\xff", "UTF-32BE", 4},
               {"\xff\xfe", "UTF-16LE", 2},
               {"\xfe\xff", "UTF-16BE", 2}};
  for (int k = 0; k < TX_COUNT(marks); k++)
    if (raw->length >= marks[k].length && memcmp(raw->text, marks[k].bytes, marks[k].length) == 0)
      return marks[k].encoding;
  return "UTF-8";
}

// Gives the first byte that is not text, or the end. Zero is not, nor is what glibc lets pass beyond
// U+10FFFF.
static const char *normalise(tx_source *source, char *text, const char *end) {
  const char *at = text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
  *source = (tx_source){source->path, text, 0};
  for (; at < end && *at && strncmp(at, "\xf4\x90", 2) < 0; at++)
    if (*at != '\r' || at[1] != '\n')
      text[source->length++] = (char)(*at == '\r' ? '\n' : *at);
  return at;
}

const char *tx_try_decode_text(tx_context *context, tx_source *source) {
  const char *encoding = encoding_of(source);
  size_t unread = source->length, room = unread + unread / 2; // two bytes of UTF-16 may become three
  char *in = (char *)source->text, *text = tx_allocate(context, room + 1, 1), *out = text;
  iconv_t decoder = iconv_open("UTF-8", encoding);
  if ((intptr_t)decoder == -1) {
    tx_fail_if_out_of_memory(context);
    TX_REFUSE(context, TX_ERROR_USAGE, "%s: iconv cannot read %s here\nhint: " TX_ENCODING_ADVICE,
              source->path, encoding);
  }
  iconv(decoder, &in, &unread, &out, &room);
  iconv_close(decoder);
  const char *stop = normalise(source, text, out);
  unsigned char byte = (unsigned char)(stop < out || !unread ? *stop : *in);
  text[source->length] = '\0';
  if (stop == out && !unread)
    return NULL;
  return tx_format(context, "the byte 0x%02x is not valid in %s text", byte, encoding);
}

const tx_source *tx_decode_text(tx_context *context, const char *path, const char *text, size_t length) {
  tx_source *source = TX_NEW(context, tx_source);
  *source = (tx_source){tx_copy_text(context, path, strlen(path)), text, length};
  const char *problem = tx_try_decode_text(context, source);
  if (problem)
    tx_fail_at(context, (tx_span){source, (uint32_t)source->length, 1}, TX_ENCODING_ADVICE, "%s", problem);
  return source;
}

const char *tx_as_utf8(tx_context *context, const char *bytes) {
  tx_writer text = {.context = context};
  uint32_t character;
  for (int length; *bytes; bytes += TX_MAX(length, 1)) {
    length = decode(bytes, &character);
    tx_write_bytes(&text, length ? bytes : "\xef\xbf\xbd", length ? (size_t)length : 3);
  }
  return tx_written(&text);
}

// Rules out the blocks of spaces, punctuation and symbols, which is where pasted text goes wrong.
static bool is_letter(uint32_t character) {
  static const uint32_t others[][2] = {
      {0x01, 0x2f},     {0x3a, 0x40},     {0x5b, 0x5e},       {0x60, 0x60},        {0x7b, 0xa9},
      {0xab, 0xb4},     {0xb6, 0xb9},     {0xbb, 0xbf},       {0xd7, 0xd7},        {0xf7, 0xf7},
      {0x37e, 0x37e},   {0x61c, 0x61c},   {0x1680, 0x1680},   {0x2000, 0x2070},    {0x2074, 0x207e},
      {0x208a, 0x208e}, {0x20a0, 0x20cf}, {0x2190, 0x2bff},   {0x2e00, 0x2e7f},    {0x3000, 0x3004},
      {0x3008, 0x3020}, {0xe000, 0xf8ff}, {0xfe00, 0xfe6f},   {0xfeff, 0xff20},    {0xff3b, 0xff40},
      {0xff5b, 0xff65}, {0xffe0, 0xffff}, {0x1f000, 0x1fbff}, {0xe0000, 0x10ffff},
  };
  for (int k = 0; k < TX_COUNT(others) && character >= others[k][0]; k++)
    if (character <= others[k][1])
      return false;
  return true;
}

// What word processors and web pages put in. These look like ASCII or like nothing, so a number is no help.
static void refuse_look_alike(tx_context *context, tx_span place, uint32_t character) {
  static const struct {
    uint32_t first, last;
    const char *name, *remedy;
  } look_alikes[] = {
      {0xa0, 0xa0, "a non-breaking space", "type a plain space in its place"},
      {0xad, 0xad, "a soft hyphen", "delete it"},
      {0x2000, 0x200a, "a typographic space", "type a plain space in its place"},
      {0x200b, 0x200f, "an invisible mark", "delete it"},
      {0x2010, 0x2015, "a dash", "type `-` in its place"},
      {0x201c, 0x201e, "a curly quotation mark", "type `\"` in its place"},
      {0x202f, 0x202f, "a non-breaking space", "type a plain space in its place"},
      {0x2060, 0x2064, "an invisible mark", "delete it"},
      {0x2212, 0x2212, "a typographic minus sign", "type `-` in its place"},
      {0x3000, 0x3000, "a wide space", "type a plain space in its place"},
      {BYTE_ORDER_MARK, BYTE_ORDER_MARK, "a byte-order mark", "delete it; it belongs only at a file's start"},
  };
  for (int k = 0; k < TX_COUNT(look_alikes); k++)
    if (character >= look_alikes[k].first && character <= look_alikes[k].last)
      tx_fail_at(context, place, look_alikes[k].remedy, "unexpected character U+%04X, %s", character,
                 look_alikes[k].name);
}

void tx_check_letters(tx_context *context, tx_span span) {
  uint32_t character;
  for (uint32_t at = span.offset, length; at < span.offset + span.length; at += length) {
    const char *text = span.source->text + at;
    length = (uint32_t)decode(text, &character);
    if (is_letter(character))
      continue;
    tx_span place = {span.source, at, length};
    if (character > ' ' && character < 0x7f)
      tx_fail_at(context, place, NULL, "unexpected character `%c`", *text);
    refuse_look_alike(context, place, character);
    tx_fail_at(context, place, "outside names and comments, a program is plain ASCII",
               "unexpected character U+%04X", character);
  }
}

bool tx_read_integer(const char *text, uint64_t *value) {
  static const char digits[] = "0123456789abcdef";
  size_t base = strncasecmp(text, "0x", 2) == 0 ? 16 : 10;
  const char *first = base == 16 ? text + 2 : text;
  *value = 0;
  for (const char *at = first; *at; at++) {
    const char *found = memchr(digits, tolower((unsigned char)*at), base);
    if (found ? __builtin_mul_overflow(*value, base, value) ||
                    __builtin_add_overflow(*value, found - digits, value)
              : *at != '_' || at == first)
      return false;
  }
  return *first != '\0';
}

double tx_read_real(tx_context *context, const char *text) {
  char *plain = tx_allocate(context, strlen(text) + 1, 1);
  for (char *end = plain; *text; text++)
    if (*text != '_')
      *end++ = *text;
  return strtod(plain, NULL);
}
