#include "runtime/check/tensor.h"
#include "base/machine.h"
#include "base/work.h"
#include "base/writer.h"
#include "ir/lanes.h"
#include <inttypes.h>

enum { SURELY_FITS = 1 << 26 }; // bytes for which the machine need not be asked

const char *tx_tensor_type_text(tx_context *context, const tx_tensor *tensor) {
  tx_writer text = {.context = context};
  tx_write(&text, "%s[", tx_type_name(tensor->type));
  for (int k = 0; k < tensor->rank; k++)
    tx_write(&text, "%s%" PRId64, k ? ", " : "", tensor->shape[k]);
  tx_write(&text, "]");
  return tx_written(&text);
}

tx_tensor tx_tensor_new(tx_context *context, const char *name, tx_dtype type, int rank,
                        const int64_t *shape) {
  tx_tensor tensor = {name, type, rank, tx_duplicate(context, shape, (size_t)rank, sizeof *shape), NULL};
  double bytes = (double)tx_tensor_elements(&tensor) * tx_type_bytes(type);
  if (bytes > SURELY_FITS && bytes > tx_machine_memory())
    TX_REFUSE(context, TX_ERROR_MEMORY,
              "`%s` is %s, %.1f GB, which is more than this machine's memory\nhint: -D makes a size smaller",
              name, tx_tensor_type_text(context, &tensor), bytes / 1e9);
  tensor.data = tx_allocate(context, tx_tensor_elements(&tensor), (size_t)tx_type_bytes(type));
  return tensor;
}

tx_tensor tx_tensor_for(tx_context *context, const char *name, const tx_stage *stage, const int64_t *sizes) {
  int64_t shape[TX_MAX_RANK];
  for (int k = 0; k < stage->rank; k++)
    shape[k] = tx_evaluate_size(stage->shape[k], sizes);
  return tx_tensor_new(context, tx_format(context, "%s", name), stage->type, stage->rank, shape);
}

typedef struct {
  const tx_tensor *tensor;
  tx_summary shares[TX_SHARES]; // each mean is that share's part of the whole one
} summing;

static void merge(tx_dtype type, tx_summary *summary, tx_summary part) {
  summary->minimum = tx_op_evaluate(TX_OP_MIN, type, (tx_scalar[]){summary->minimum, part.minimum});
  summary->maximum = tx_op_evaluate(TX_OP_MAX, type, (tx_scalar[]){summary->maximum, part.maximum});
  summary->mean += part.mean;
}

static tx_scalar extreme(tx_op op, const tx_tensor *tensor, size_t first, int count) {
  tx_scalar lanes[TX_RUN];
  tx_lanes_load(tensor->type, tensor->data, (int64_t)first, 1, lanes, count);
  for (; count > 1; count -= count / 2)
    tx_lanes_apply(op, tensor->type, (const tx_scalar *[]){lanes, &lanes[count - count / 2]}, lanes,
                   count / 2);
  return lanes[0];
}

static void summarise_piece(void *state, int share, size_t first, size_t count) {
  summing *job = state;
  const tx_tensor *tensor = job->tensor;
  tx_summary part = {extreme(TX_OP_MIN, tensor, first, (int)count),
                     extreme(TX_OP_MAX, tensor, first, (int)count), 0};
  double reals[TX_RUN], weight = 1 / (double)tx_tensor_elements(tensor);
  tx_load_reals(tensor, first, count, reals);
  for (size_t at = 0; at < count; at++)
    part.mean += reals[at] * weight;
  merge(tensor->type, &job->shares[share], part);
}

tx_summary tx_summarise(const tx_tensor *tensor) {
  tx_summary summary = {tx_type_highest(tensor->type), tx_type_lowest(tensor->type), 0};
  summing job = {.tensor = tensor};
  for (int share = 0; share < TX_SHARES; share++)
    job.shares[share] = summary;
  tx_for_pieces(tx_tensor_elements(tensor), summarise_piece, &job);
  for (int share = 0; share < TX_SHARES; share++)
    merge(tensor->type, &summary, job.shares[share]);
  return summary;
}
