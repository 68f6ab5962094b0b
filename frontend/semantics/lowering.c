#include "frontend/semantics/lowering.h"
#include "ir/loop/loop.h"

enum { DEEPEST = 256, MOST_REMARKS = 32 };

// The user's call into the standard library, while that is being lowered.
static const tx_frame *library_call(const tx_lowering *l) {
  const tx_frame *call = NULL;
  for (const tx_frame *frame = l->frame; frame->file == l->module->library && frame->caller;
       frame = frame->caller)
    call = frame;
  return call;
}

tx_span tx_user_span(const tx_lowering *l, tx_span span) {
  return library_call(l) && span.source == l->module->library->source ? library_call(l)->call : span;
}

tx_span tx_stage_span(const tx_lowering *l, tx_span span) {
  const tx_frame *frame = l->frame;
  for (; frame->function && (frame->file == l->module->library || frame->function->body.count == 1);
       frame = frame->caller)
    span = frame->call;
  return span;
}

// Adds the way in from the top level, since a function's own text cannot say which call went wrong.
static const char *with_call(const tx_lowering *l, const tx_frame *frame, const char *hint) {
  if (!frame->function)
    return hint;
  while (frame->caller->function)
    frame = frame->caller;
  return tx_format(l->context, "%s%sthis is reached from `%s` at %s:%d", hint ? hint : "", hint ? "; " : "",
                   tx_span_text(l->context, frame->call), frame->call.source->path,
                   tx_span_line(frame->call));
}

tx_lower_error tx_make_error(const tx_lowering *l, tx_span span, const char *hint, const char *message) {
  const tx_frame *call = library_call(l);
  if (call)
    message = tx_format(l->context, "in `%s`, %s", call->function->name, message);
  if (l->member)
    message = tx_format(l->context, "for the member `%s`, %s", tx_printable(l->context, l->member), message);
  return (tx_lower_error){tx_user_span(l, span), with_call(l, call ? call->caller : l->frame, hint), message};
}

void tx_raise(const tx_lowering *l, tx_lower_error error) {
  tx_fail_at(l->context, error.span, error.hint, "%s", error.message);
}

void tx_reject(const tx_lowering *l, tx_span span, const char *hint, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = tx_format_list(l->context, format, arguments);
  va_end(arguments);
  tx_raise(l, tx_make_error(l, span, hint, message));
}

void tx_remark_at(tx_lowering *l, tx_span span, const char *severity, const char *message, const char *hint) {
  span = tx_user_span(l, span);
  const char *place = span.source->text + span.offset;
  if (l->remarked.count == MOST_REMARKS || tx_map_get(&l->remarked, place))
    return;
  tx_map_put(l->context, &l->remarked, place, place);
  tx_remark_add(l->context, tx_describe_at(l->context, span, severity, message, hint));
}

const char *tx_quote(const tx_lowering *l, const tx_syntax *node) {
  return tx_span_text(l->context, node->span);
}

// Whether a loop may be unrolled is known only at its end.
void tx_prefer_unrolled(const tx_lowering *l, tx_span span) {
  if (l->rolling) {
    l->rolling->differs = true;
    return;
  }
  TX_EACH (rolled, l->rolled)
    if ((*rolled)->may_unroll)
      tx_reject(l, span, NULL, TX_BETTER_UNROLLED);
}

void tx_spend(tx_lowering *l, tx_span span, int64_t steps) {
  l->steps += steps;
  if (tx_is_too_large(l))
    tx_reject(l, span,
              "calls are inlined, and a loop is unrolled if its counter picks a member, a shape or a branch",
              "the program is too large: it unrolls to more than %d %s",
              l->steps > TX_MOST_STEPS ? TX_MOST_STEPS : TX_MOST_STAGES,
              l->steps > TX_MOST_STEPS ? "operations" : "tensors");
}

void tx_descend(tx_lowering *l, tx_span span) {
  tx_spend(l, span, 1);
  if (++l->depth > DEEPEST)
    tx_reject(l, span, "name some of its parts", "this is nested too deeply: more than %d levels", DEEPEST);
}
