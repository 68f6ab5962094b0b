#include "frontend/lower/statement.h"
#include "frontend/lower/expression.h"
#include "frontend/lower/loop.h"
#include "frontend/lower/subscript.h"
#include "frontend/semantics/operator.h"

static void lower_assignment(tx_lowering *l, const tx_statement *statement) {
  tx_values results = tx_lower_results(l, statement->value);
  int count = statement->items.count;
  if (results.count != count)
    tx_reject(l, statement->value->span, NULL, "this has %d result%s, for %d name%s", results.count,
              results.count == 1 ? "" : "s", count, count == 1 ? "" : "s");
  for (int k = 0; k < count; k++)
    tx_assign(l, statement->items.items[k]->name, statement->items.items[k]->span, results.items[k]);
}

static void lower_guarded_assignment(tx_lowering *l, const tx_statement *statement) {
  tx_value old = tx_lower_operand(l, statement->items.items[0]), condition = tx_lower_guard(l, statement);
  tx_value value = tx_lower_guarded(l, statement->value, condition.expr);
  tx_require_tensor(l, statement->value, value);
  tx_assign(l, statement->name, statement->span,
            tx_select_value(l, statement->guard->span, condition, value, old));
}

tx_value tx_lower_definition(tx_lowering *l, const tx_statement *statement, tx_syntaxes left) {
  tx_index_scope outer = l->frame->at;
  int level = l->levels + 1;
  tx_exprs indices = tx_bind_indices(l, left, (tx_index_users){statement->value, .is_definition = true});
  tx_value element = tx_lower_operand(l, statement->value);
  l->frame->at = outer;
  tx_close_indices(&element, level);
  return tx_tabulate_value(l, statement->target->span, element, indices.items, indices.count);
}

static void lower_statement(tx_lowering *l, const tx_statement *statement) {
  switch (statement->kind) {
  case TX_STATEMENT_DECLARE: tx_lower_declaration(l, statement); break;
  case TX_STATEMENT_LOOP: tx_lower_for(l, statement); break;
  case TX_STATEMENT_SCAN: tx_lower_scan_block(l, statement); break;
  case TX_STATEMENT_IF: tx_lower_if(l, statement); break;
  case TX_STATEMENT_CALL: tx_lower_require(l, statement->value); break;
  case TX_STATEMENT_ASSIGN:
    (statement->guard ? lower_guarded_assignment : lower_assignment)(l, statement);
    break;
  case TX_STATEMENT_DEFINE:
    tx_assign(l, statement->name, statement->span,
              tx_lower_definition(l, statement, statement->target->items));
    break;
  case TX_STATEMENT_UPDATE:
    tx_assign(l, statement->name, statement->span, tx_lower_update(l, statement));
    break;
  default: break;
  }
  l->frame->bases = (tx_map){0};
}

void tx_lower_statements(tx_lowering *l, tx_statements statements) {
  TX_EACH (statement, statements)
    lower_statement(l, *statement);
}

void tx_lower_block(tx_lowering *l, const tx_statement *statement) {
  tx_descend(l, statement->span);
  tx_lower_statements(l, statement->body);
  tx_ascend(l);
}

// ---- An imported file may be a whole program. What depends on its inputs is left out.

static bool mentions(tx_context *context, const tx_syntax *root, const tx_map *names) {
  TX_EACH_NODE (walk, context, root)
    if (walk.node->kind == TX_SYNTAX_NAME && tx_map_get_text(names, walk.node->name))
      return true;
  return false;
}

static bool needs_inputs(tx_context *context, const tx_statement *statement, const tx_map *omitted) {
  TX_EACH (inner, statement->body)
    if (needs_inputs(context, *inner, omitted))
      return true;
  bool is_input = statement->kind == TX_STATEMENT_DECLARE && statement->declares != TX_DECLARED_TYPE &&
                  !(tx_declares_size(statement->declares) && statement->value);
  return is_input || mentions(context, statement->target, omitted) ||
         mentions(context, statement->value, omitted) || mentions(context, statement->guard, omitted);
}

static void lower_imported(tx_lowering *l, tx_statements statements) {
  tx_map omitted = {0}; // the names that have no value
  TX_EACH (statement, statements)
    if ((*statement)->kind != TX_STATEMENT_FUNCTION && needs_inputs(l->context, *statement, &omitted))
      tx_collect_defined(l->context, *statement, &omitted);
    else
      lower_statement(l, *statement);
}

tx_frame *tx_top_level(tx_lowering *l, const tx_source_file *file) {
  tx_frame *frame = tx_map_get(&l->top_levels, file), *current = l->frame;
  if (frame)
    return frame;
  // The first call into a file may stand in a branch.
  tx_expr path = l->path_condition;
  tx_stage *taken = l->graph->taken;
  l->frame = frame = TX_NEW(l->context, tx_frame);
  l->path_condition = tx_boolean(l->graph, true);
  l->graph->taken = NULL;
  *frame = (tx_frame){.file = file, .at.guard = l->path_condition};
  tx_map_put(l->context, &l->top_levels, file, frame);
  if (file == l->module->main)
    tx_lower_statements(l, file->statements);
  else
    lower_imported(l, file->statements);
  l->frame = current;
  l->path_condition = path;
  l->graph->taken = taken;
  return frame;
}
