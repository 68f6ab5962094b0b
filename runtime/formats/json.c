// When Jansson 2.14 cannot grow its buffer for tokens, it drops a byte and goes on: to a wrong value, a
// failed assertion, or a write beyond the buffer. Its allocator belongs to the host, so we cannot set our
// own. But the buffer never shrinks. So the text is read as `["xx...x", text]`, where the padding is longer
// than any token, and reading stops there if memory ran out.
#include "runtime/formats/json.h"
#include "base/work.h"
#include "runtime/formats/formats.h"
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

// For the character that ends a token, which Jansson holds with it for a moment.
enum { LOOKAHEAD_BYTES = 8 };

enum { OPENING, PADDING, SEPARATOR, TEXT, CLOSING, PARTS };

typedef struct {
  struct part {
    const char *bytes; // NULL for the padding
    size_t length;
  } parts[PARTS];
  int next;
  bool has_room; // it is known that the padding fits
} feed;

static size_t longest_token(const char *text, size_t length) {
  size_t longest = 0, start = 0;
  bool quoted = false;
  for (size_t at = 0; at < length; at++) {
    if (quoted && text[at] == '\\')
      at++;
    else if (text[at] == '"')
      quoted = !quoted;
    else if (!quoted && (text[at] == ',' || text[at] == ' '))
      start = at;
    longest = TX_MAX(longest, at + 1 - start);
  }
  return longest;
}

static size_t give_bytes(void *buffer, size_t capacity, void *state) {
  feed *feed = state;
  while (feed->next < PARTS && feed->parts[feed->next].length == 0)
    feed->next++;
  if (feed->next == PARTS || (feed->next == SEPARATOR && errno == ENOMEM && !feed->has_room))
    return 0;
  struct part *part = &feed->parts[feed->next];
  size_t length = TX_MIN(capacity, part->length);
  if (part->bytes) {
    memcpy(buffer, part->bytes, length);
    part->bytes += length;
  } else {
    memset(buffer, 'x', length);
  }
  part->length -= length;
  return length;
}

// The buffer doubles at an odd position, which an odd padding keeps its own closing quote from.
static json_t *load_padded(const char *text, size_t length, size_t padding, bool has_room,
                           json_error_t *error) {
  feed feed = {{{"[\"", 2}, {NULL, padding | 1}, {"\",", 2}, {text, length}, {"]", 1}}, OPENING, has_room};
  errno = 0;
  return json_load_callback(give_bytes, &feed, JSON_REJECT_DUPLICATES, error);
}

// While it doubles, the buffer takes up to three times the padding.
static bool has_room_for(size_t padding) {
  void *volatile trial = calloc(4, padding);
  bool found = trial != NULL;
  free(trial);
  return found;
}

json_t *tx_json_parse(tx_context *context, const void *text, size_t length, const char **problem) {
  json_error_t error;
  size_t padding = longest_token(text, length) + LOOKAHEAD_BYTES;
  json_t *pair = load_padded(text, length, padding, false, &error);
  // A malloc that had to look for another source of memory sets errno even though it succeeds.
  if (!pair && errno == ENOMEM)
    pair = load_padded(text, length, padding, has_room_for(padding), &error);
  if (!pair) {
    tx_fail_if_out_of_memory(context);
    bool at_closing = (size_t)error.position > (padding | 1) + strlen("[\"\",") + length;
    *problem =
        at_closing ? "it is cut short, or its brackets do not match" : tx_format(context, "%s", error.text);
    return NULL;
  }
  json_t *value = json_array_get(tx_json_keep(context, pair), 1);
  *problem = "it is not one object or array";
  return json_array_size(pair) == 2 && (json_is_object(value) || json_is_array(value)) ? value : NULL;
}

// A callback that failed through the context would strand what Jansson holds meanwhile.
const char *tx_json_text(tx_context *context, const json_t *value, size_t flags) {
  size_t length = json_dumpb(value, NULL, 0, flags);
  char *text = tx_allocate(context, length + 1, 1);
  if (length == 0 || json_dumpb(value, text, length, flags) != length)
    tx_fail(context, TX_ERROR_MEMORY, "out of memory");
  return text;
}
