// What one cell holds, judged by its spelling alone. Nothing here asks the host's locale.
#include "runtime/formats/csv.h"
#include <string.h>

#define DIGITS "0123456789"
#define MINUS_SIGN "\xe2\x88\x92"

static const struct {
  const char *word, *plain;
  tx_cell_kind kind;
} words[] = {
    {"", "nan", TX_CELL_EMPTY},       {"na", "nan", TX_CELL_MISSING},   {"n/a", "nan", TX_CELL_MISSING},
    {"#n/a", "nan", TX_CELL_MISSING}, {"<na>", "nan", TX_CELL_MISSING}, {"null", "nan", TX_CELL_MISSING},
    {"none", "nan", TX_CELL_MISSING}, {"true", "1", TX_CELL_TRUTH},     {"false", "0", TX_CELL_TRUTH},
};

static void normalise(const char *text, size_t length, char *plain) {
  for (size_t at = 0; at < length; at++)
    if (text[at] == MINUS_SIGN[0] && strncmp(text + at, MINUS_SIGN, 3) == 0) {
      *plain++ = '-';
      at += 2;
    } else {
      *plain++ = (char)(text[at] >= 'A' && text[at] <= 'Z' ? text[at] - 'A' + 'a' : text[at]);
    }
  *plain = 0;
}

static size_t sign_length(const char *text) { return *text == '-' || *text == '+'; }

static tx_cell_kind spell_number(tx_spelling *spelling) {
  char *start = spelling->plain + sign_length(spelling->plain), *at = start + strspn(start, DIGITS);
  if (!*at)
    return at > start ? TX_CELL_INTEGER : TX_CELL_GARBLED;
  if (*at == '.' || *at == ',') {
    spelling->mark = *at;
    *at++ = '.';
    at += strspn(at, DIGITS);
  }
  if (at - start == (spelling->mark != 0))
    return TX_CELL_GARBLED;
  const char *exponent = *at == 'e' ? at + 1 + sign_length(at + 1) : NULL;
  bool whole = exponent ? *exponent && !exponent[strspn(exponent, DIGITS)] : !*at;
  return whole ? TX_CELL_DECIMAL : TX_CELL_GARBLED;
}

static tx_cell_kind spell_word(tx_spelling *spelling) {
  const char *word = spelling->plain + sign_length(spelling->plain);
  if (strcmp(word, "inf") == 0 || strcmp(word, "infinity") == 0 || strcmp(word, "nan") == 0)
    return TX_CELL_SPECIAL;
  for (int k = 0; k < TX_COUNT(words); k++)
    if (strcmp(spelling->plain, words[k].word) == 0) {
      memcpy(spelling->plain, words[k].plain, strlen(words[k].plain) + 1);
      return words[k].kind;
    }
  bool padded = strncmp(spelling->plain, "\xc2\xa0", 2) == 0;
  return padded || strchr("+-#", spelling->plain[0]) ? TX_CELL_GARBLED : TX_CELL_NAME;
}

void tx_cell_spell(const tx_csv *csv, tx_cell cell, tx_spelling *spelling) {
  size_t length = cell.end - cell.begin;
  normalise(csv->text + cell.begin, TX_MIN(length, TX_LONGEST_NUMBER), spelling->plain);
  spelling->mark = 0;
  char first = spelling->plain[sign_length(spelling->plain)];
  if (!first || !strchr(DIGITS ".,", first))
    spelling->kind = spell_word(spelling);
  else
    spelling->kind = length > TX_LONGEST_NUMBER ? TX_CELL_GARBLED : spell_number(spelling);
}

tx_cell_kind tx_cell_kind_of(const tx_csv *csv, tx_cell cell) {
  tx_spelling spelling;
  tx_cell_spell(csv, cell, &spelling);
  return spelling.kind;
}

bool tx_cell_is_grouped(const tx_csv *csv, tx_cell cell, const char *mark) {
  char plain[TX_LONGEST_NUMBER + 1] = "";
  normalise(csv->text + cell.begin, TX_MIN(cell.end - cell.begin, TX_LONGEST_NUMBER), plain);
  const char *start = plain + sign_length(plain);
  size_t leading = strspn(start, DIGITS), length = strlen(mark);
  const char *at = start + leading;
  while (strncmp(at, mark, length) == 0 && strspn(at + length, DIGITS) == 3)
    at += length + 3;
  if (leading < 1 || leading > 3 || *start == '0' || at == start + leading)
    return false;
  if ((*at == '.' || *at == ',') && *at != *mark)
    at += 1 + strspn(at + 1, DIGITS);
  return !*at;
}

bool tx_cell_counts(const tx_csv *csv, tx_cell cell, int number) {
  uint32_t at = cell.end;
  do {
    if (at == cell.begin || csv->text[--at] != '0' + number % 10)
      return false;
    number /= 10;
  } while (number);
  return at == cell.begin;
}

static void release_locale(void *locale) { freelocale(locale); }

locale_t tx_neutral_locale(tx_context *context) {
  locale_t neutral = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!neutral)
    tx_fail(context, TX_ERROR_MEMORY, "out of memory");
  tx_defer(context, release_locale, neutral);
  return neutral;
}
