// Tensors as NumPy shows them: the elements that will be seen decide one notation and one width for all.
// Fewer are seen than by NumPy's default, so that several outputs fit a screen.
#include "cli/tensor_text.h"
#include <stdlib.h>
#include <string.h>

enum { MOST_SHOWN_WHOLE = 200, EDGE = 3, LINE_WIDTH = 75, MOST_DECIMALS = 8 };

// NumPy has neither bf16 nor 8-bit floats, and sees them as f32.
static tx_dtype shown_type(tx_dtype type) { return type == TX_F16 ? type : tx_compute_type(type); }

// The fewest, up to `most`, that read back as the value.
static int decimals_needed(tx_context *context, tx_dtype type, double value, bool scientific, int most) {
  int decimals = 0;
  while (decimals < most &&
         tx_round_to(type, strtod(tx_format(context, scientific ? "%.*e" : "%.*f", decimals, value), NULL)) !=
             value)
    decimals++;
  return decimals;
}

const char *tx_scalar_text(tx_context *context, tx_dtype type, tx_scalar value) {
  if (type == TX_BOOL)
    return value.integer ? "True" : "False";
  if (type == TX_F16 && isfinite(value.real) && fabs(value.real) < 1e3) {
    int decimals = decimals_needed(context, type, value.real, true, MOST_DECIMALS);
    value.real = strtod(tx_format(context, "%.*e", decimals, value.real), NULL);
  }
  return tx_literal_text(context, type, value);
}

typedef struct {
  tx_writer *out;
  const tx_tensor *tensor;
  TX_VECTOR(tx_scalar) shown;
  bool scientific, long_exponents;
  int decimals, width;
  int printed; // of those shown
  size_t line_start;
} tensor_printer;

// How many positions are seen at each end of a dimension; all of them if that is half its length or more.
static int64_t edge_of(const tx_tensor *tensor, int axis) {
  if (tx_tensor_elements(tensor) <= MOST_SHOWN_WHOLE)
    return tensor->shape[axis];
  return axis < tensor->rank - 2 ? 1 : EDGE;
}

static int64_t next_position(const tx_tensor *tensor, int axis, int64_t position) {
  int64_t edge = edge_of(tensor, axis);
  return position + 1 == edge ? TX_MAX(edge, tensor->shape[axis] - edge) : position + 1;
}

static void gather(tensor_printer *print, int axis, size_t offset) {
  const tx_tensor *tensor = print->tensor;
  if (axis == tensor->rank) {
    TX_PUSH(print->out->context, print->shown, tx_load_scalar(tensor->type, tensor->data, offset));
    return;
  }
  for (int64_t at = 0; at < tensor->shape[axis]; at = next_position(tensor, axis, at))
    gather(print, axis + 1, offset * (size_t)tensor->shape[axis] + (size_t)at);
}

static bool needs_exponents(const tensor_printer *print, tx_dtype type) {
  double least = INFINITY, most = 0;
  TX_EACH (value, print->shown)
    if (isfinite(value->real) && value->real != 0) {
      least = fmin(least, fabs(value->real));
      most = fmax(most, fabs(value->real));
    }
  double too_large = type == TX_F16 ? 1e3 : type == TX_F32 ? 1e6 : 1e8;
  return most >= too_large || least < tx_round_to(type, 1e-4) || tx_round_to(type, most / least) > 1e3;
}

// Without the zeros that rounding to MOST_DECIMALS may leave at the end.
static int decimals_shown(tx_context *context, tx_dtype type, double value, bool scientific) {
  int decimals = decimals_needed(context, type, value, scientific, MOST_DECIMALS);
  const char *point = strchr(tx_format(context, scientific ? "%#.*e" : "%#.*f", decimals, value), '.');
  while (point[decimals] == '0')
    decimals--;
  return decimals;
}

static const char *with_exponent(tx_context *context, double value, int decimals, bool long_exponents) {
  const char *text = tx_format(context, "%#.*e", decimals, value), *digits = strchr(text, 'e') + 2;
  return tx_format(context, "%.*s%s%s", (int)(digits - text), text, long_exponents && !digits[2] ? "0" : "",
                   digits);
}

// Points line up, once the words are set to the right.
static const char *spell(const tensor_printer *print, tx_scalar value) {
  tx_context *context = print->out->context;
  tx_dtype type = shown_type(print->tensor->type);
  if (!tx_is_float(type) || !isfinite(value.real))
    return tx_scalar_text(context, type, value);
  if (print->scientific)
    return with_exponent(context, value.real, print->decimals, print->long_exponents);
  int decimals = decimals_shown(context, type, value.real, false);
  return tx_format(context, "%#.*f%*s", decimals, value.real, print->decimals - decimals, "");
}

static void choose_notation(tensor_printer *print) {
  tx_dtype type = shown_type(print->tensor->type);
  print->scientific = tx_is_float(type) && needs_exponents(print, type);
  TX_EACH (value, print->shown)
    if (tx_is_float(type) && isfinite(value->real) && value->real != 0) {
      int decimals = decimals_shown(print->out->context, type, value->real, print->scientific);
      print->decimals = TX_MAX(print->decimals, decimals);
      print->long_exponents |= fabs(value->real) >= 1e100 || fabs(value->real) < 1e-99;
    }
  print->width = type == TX_BOOL ? (int)strlen("False") : 0;
  TX_EACH (value, print->shown)
    print->width = TX_MAX(print->width, (int)strlen(spell(print, *value)));
}

static void break_line(tensor_printer *print, int newlines, int indent) {
  tx_writer *out = print->out;
  for (int k = 0; k < newlines; k++)
    tx_end_line(out);
  print->line_start = out->length;
  tx_write(out, "%*s", indent, "");
}

// What comes between two items of a dimension. A row wraps so as to leave room for its closing brackets.
static void separate(tensor_printer *print, int axis, size_t next_width) {
  int rank = print->tensor->rank;
  if (axis < rank - 1)
    break_line(print, rank - 1 - axis, axis + 1);
  else if (print->out->length - print->line_start + 1 + next_width > (size_t)(LINE_WIDTH - rank))
    break_line(print, 1, rank);
  else
    tx_write(print->out, " ");
}

static void print_axis(tensor_printer *print, int axis) {
  const tx_tensor *tensor = print->tensor;
  if (axis == tensor->rank) {
    tx_write(print->out, "%*s", print->width, spell(print, print->shown.items[print->printed++]));
    return;
  }
  tx_write(print->out, "[");
  for (int64_t at = 0, last = -1; at < tensor->shape[axis]; last = at, at = next_position(tensor, axis, at)) {
    if (at > last + 1) {
      separate(print, axis, strlen("..."));
      tx_write(print->out, "...");
    }
    if (at > 0)
      separate(print, axis, (size_t)print->width);
    print_axis(print, axis + 1);
  }
  tx_write(print->out, "]");
}

void tx_print_tensor(tx_writer *out, const tx_tensor *tensor) {
  if (tx_tensor_elements(tensor) == 0) {
    tx_write(out, "[]");
  } else if (tensor->rank == 0) {
    tx_write(out, "%s",
             tx_scalar_text(out->context, tensor->type, tx_load_scalar(tensor->type, tensor->data, 0)));
  } else {
    tensor_printer print = {.out = out, .tensor = tensor, .line_start = out->length};
    gather(&print, 0, 0);
    choose_notation(&print);
    print_axis(&print, 0);
  }
  tx_write(out, "\n");
}
