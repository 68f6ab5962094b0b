#include "codegen/kernels/attention/work_tile.h"
#include "passes/schedule/attention.h"

// What has no index of a value is stored once for a query.
static tx_kernel epilogue_of(const tx_emitter *emitter) {
  const tx_kernel *kernel = emitter->kernel;
  const tx_product_form *form = &kernel->products[TX_MIXING];
  tx_kernel epilogue = {.name = kernel->name,
                        .template = kernel->template,
                        .row = kernel->row,
                        .column = kernel->column,
                        .names = kernel->names};
  TX_PUSH(emitter->context, epilogue.reductions, kernel->reductions.items[kernel->reductions.count - 1]);
  TX_EACH (store, kernel->stores)
    if (tx_mentions(emitter->graph, store->offset, form->axes[form->column]))
      TX_PUSH(emitter->context, epilogue.stores, *store);
  return epilogue;
}

static void declare_shape(tx_emitter *emitter) {
  const tx_schedule *schedule = emitter->schedule;
  const tx_product_form *forms = emitter->kernel->products;
  const char *type = tx_type_name(tx_operand_type(forms));
  TX_LINE(emitter, "using Shape = AttentionShape<Operand::of_%s, %s, /* queries */ %d, /* keys */ %d,", type,
          type, schedule->tile_rows, schedule->tile_columns);
  TX_LINE(emitter, "    /* depth */ %d, /* width */ %d, /* stages */ %d>;",
          (int)tx_axis_size(&forms[TX_SCORING], forms[TX_SCORING].depth),
          (int)tx_axis_size(&forms[TX_MIXING], forms[TX_MIXING].column), schedule->stages);
}

// Declares `Shape`.
static tx_attending *begin_attention(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = emitter->kernel->products;
  tx_attending *attending = TX_NEW(emitter->context, tx_attending);
  tx_tiling tiling = {.emitter = emitter, .form = form, .blocks = 1};
  tx_shape_box(form, emitter->schedule->tile_rows, tiling.box);
  *attending = (tx_attending){emitter, .heads = tx_integer(graph, 1), .row_tiles = tx_integer(graph, 1),
                              .epilogue = epilogue_of(emitter)};
  for (int axis = 0; axis <= form->column; axis++) {
    tiling.counts[axis] = tx_quotient_up(graph, tx_extent(form->axes[axis]), tx_tile_size(&tiling, axis));
    tx_expr *count = tx_is_tiled(form, axis) ? &attending->row_tiles : &attending->heads;
    *count = axis == form->column ? *count : tx_multiply(graph, *count, tiling.counts[axis]);
  }
  tiling.reads_once = attending->row_tiles->range.high == 1;
  attending->tilings[TX_SCORING] = attending->tilings[TX_MIXING] = tiling;
  attending->tilings[TX_MIXING].form = &form[TX_MIXING];
  attending->tilings[TX_MIXING].warp_columns = tx_value_slabs(form) * TX_SWIZZLE_COLUMNS;
  declare_shape(emitter);
  return attending;
}

static tx_expr count_deals(const tx_attending *attending) {
  return tx_quotient_up(attending->emitter->graph, attending->row_tiles,
                        attending->emitter->schedule->paired ? 2 : 1);
}

tx_expr tx_count_query_jobs(const tx_attending *attending) {
  tx_graph *graph = attending->emitter->graph;
  return tx_times(graph, tx_multiply(graph, attending->heads, count_deals(attending)),
                  attending->emitter->schedule->split);
}

// Of an odd number of tiles, the middle one is a pair by itself.
static tx_expr open_row_tile(const tx_attending *attending, tx_expr deal) {
  tx_emitter *emitter = attending->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr tile = tx_subtract(graph, tx_plus(graph, attending->row_tiles, -1), deal),
          one = tx_integer(graph, 1);
  if (emitter->schedule->paired) {
    tx_expr sides = tx_select(graph, tx_below(graph, deal, tile), tx_integer(graph, 2), one);
    tile =
        tx_select(graph, tx_below(graph, tx_open_range(emitter, "side", tx_integer(graph, 0), sides, 1), one),
                  tile, deal);
  } else {
    tx_open(emitter, NULL);
  }
  return tx_define_below(emitter, "row_tile", tile, attending->row_tiles);
}

tx_job tx_open_query_job(const tx_attending *attending, tx_expr number) {
  tx_emitter *emitter = attending->emitter;
  tx_graph *graph = emitter->graph;
  const tx_tiling *tiling = &attending->tilings[TX_SCORING];
  const tx_product_form *form = tiling->form;
  tx_job job = {.number = number};
  tx_expr deal = tx_take_digit(emitter, "deal", &number, count_deals(attending));
  for (int axis = form->count - 1; axis >= 0; axis--)
    job.origin[axis] = tx_is_tiled(form, axis)
                           ? tx_integer(graph, 0)
                           : tx_take_digit(emitter, "head", &number, tiling->counts[axis]);
  job.part = tx_define_below(emitter, "part", number, tx_integer(graph, emitter->schedule->split));
  job.number =
      tx_subtract(graph, job.number,
                  tx_multiply(graph, job.part, tx_multiply(graph, attending->heads, attending->row_tiles)));
  tx_expr tile = open_row_tile(attending, deal);
  for (int k = 0; k < form->row_count; k++) {
    tx_expr digit =
        form->row_count == 1 ? tile : tx_take_digit(emitter, "along", &tile, tiling->counts[form->rows[k]]);
    job.origin[form->rows[k]] = tx_times(graph, digit, tiling->box[k]);
  }
  tx_find_key_tiles(attending, &job);
  return job;
}

tx_job tx_open_tile_lambda(const tx_attending *attending, const tx_job *job, const char *name,
                           const char *parameters) {
  tx_emitter *emitter = attending->emitter;
  const tx_tiling *tiling = &attending->tilings[TX_SCORING];
  tx_write_open(&emitter->writer, "const auto %s = [&](int tile%s) INLINED", name, parameters);
  tx_open(emitter, NULL);
  tx_expr tile = tx_fresh_index(emitter->graph,
                                tx_integer(emitter->graph, tiling->counts[tiling->form->column]->range.high));
  tx_name_as(emitter, tile, "tile", 0);
  tx_job at_tile = *job;
  at_tile.origin[tiling->form->column] = tx_times(emitter->graph, tile, emitter->schedule->tile_columns);
  return at_tile;
}

void tx_close_lambda(tx_emitter *emitter) {
  tx_close(emitter);
  tx_write_close(&emitter->writer, ";");
}

tx_attended tx_attended_operand(const tx_attending *attending, tx_attention_operand which,
                                const tx_job *job) {
  static const char *const names[] = {"queries", "keys", "values"};
  const tx_schedule *schedule = attending->emitter->schedule;
  const tx_tiling *tiling = &attending->tilings[which == TX_VALUES ? TX_MIXING : TX_SCORING];
  const tx_product_form *form = tiling->form;
  tx_attended operand = {.name = names[which],
                         .tiling = tiling,
                         .view = which == TX_QUERIES ? &form->a : &form->b,
                         .rows = which == TX_QUERIES ? schedule->tile_rows : schedule->tile_columns,
                         .origin = job ? *job : (tx_job){.number = NULL}};
  int inner = operand.view->dimensions[0].axis;
  operand.slabs = tx_count_slabs(form, inner);
  for (int axis = 0; axis < form->count; axis++)
    operand.sizes[axis] = axis == inner          ? TX_SWIZZLE_COLUMNS
                          : axis >= form->column ? schedule->tile_columns
                                                 : tx_tile_size(tiling, axis);
  if (which == TX_VALUES) // whose keys are the depth of their product
    operand.origin.origin[form->depth] = operand.origin.origin[form->column];
  return operand;
}

static void emit(tx_emitter *emitter) {
  (tx_tensor_core_of(&emitter->plan->variant.target) == &tx_wgmma ? tx_attend_by_wgmma : tx_attend_by_mma)(
      begin_attention(emitter));
}

const tx_template tx_attention_template = {
    .name = "attention",
    .reason = "it is two products joined through their keys",
    .takes_attention = true,
    .estimate = tx_estimate_attention,
    .list_schedules = tx_list_attention,
    .describe = tx_describe_attention,
    .emit = emit,
};
