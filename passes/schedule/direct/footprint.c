#include "passes/schedule/direct/footprint.h"
#include "ir/affine.h"
#include <stdlib.h>

enum { LINE_BYTES = 128 };

static tx_expr at_largest_size(void *graph, tx_expr original, tx_expr node) {
  return original->op == TX_OP_SIZE ? tx_integer(graph, original->range.high) : node;
}

tx_strided_access tx_find_strides(tx_graph *graph, const tx_stage *sum, const tx_stage *tensor,
                                  tx_expr offset) {
  tx_strided_access access = {.bytes = tx_type_bytes(tensor->type)};
  tx_rewrite(graph, &offset, 1, at_largest_size, graph);
  access.first = tx_affine_of(offset).constant;
  for (int k = 0; k < sum->depth; k++) {
    int64_t step = TX_MAX(tx_first_step(graph, offset, sum->domain[k], 1)->range.high, -INT32_MAX),
            stride = access.strides[k] = TX_MIN(llabs(step), INT32_MAX);
    access.descending |= step < 0 ? 1U << k : 0;
    if (stride == 0)
      continue;
    int at = access.count++;
    for (; at > 0 && access.strides[access.moving[at - 1]] > stride; at--)
      access.moving[at] = access.moving[at - 1];
    access.moving[at] = k;
  }
  return access;
}

// Indices whose steps overlap or adjoin, as a window's and its taps' do, make one progression. Gives all the
// elements, and how many of them are contiguous.
static double count_elements(const tx_strided_access *access, const int *sizes, int64_t *run) {
  double elements = 1;
  int64_t unit = 1, length = 1;
  *run = 1;
  for (const int *index = access->moving; index < access->moving + access->count; index++) {
    int64_t stride = access->strides[*index];
    if (sizes[*index] == 1)
      continue;
    if (stride > unit * length || stride % unit != 0) {
      elements *= (double)length;
      unit = stride;
      length = 1;
    }
    length += (sizes[*index] - 1) * (stride / unit);
    *run = unit == 1 ? length : *run;
  }
  return elements * (double)length;
}

static int widest_vector(const tx_strided_access *access, const int *sizes, const int64_t *tiles,
                         int64_t run) {
  int width = TX_VECTOR_BYTES / access->bytes;
  for (const int *index = access->moving; index < access->moving + access->count; index++) {
    int64_t stride = access->strides[*index], distance = stride >= run       ? stride
                                                         : tiles[*index] > 1 ? stride * sizes[*index]
                                                                             : 0;
    while (distance % width != 0)
      width /= 2;
  }
  while (width > run)
    width /= 2;
  return width;
}

void tx_spread_lanes(tx_lane_layout *layout, int lanes, const int *order, int count, const int64_t *tiles) {
  double left = lanes;
  for (int k = 0; k < count && left > 1; k++) {
    layout->indices[layout->count] = order[k];
    layout->boxes[layout->count] = TX_MIN((double)tiles[order[k]], left);
    left /= layout->boxes[layout->count++];
  }
}

static double count_lines(const tx_strided_access *access, const int *sizes, const tx_lane_layout *lanes) {
  double lines = 1, span = 0;
  for (int k = 0; k < lanes->count; k++) {
    int index = lanes->indices[k];
    double count = lanes->boxes[k],
           distance = (double)(access->strides[index] * sizes[index] * access->bytes);
    if (distance >= TX_MAX(LINE_BYTES, span))
      lines *= count;
    else
      span = TX_MAX(span, distance) + (count - 1) * distance;
  }
  return lines * TX_MAX(span / LINE_BYTES, 1);
}

// A run has narrower vectors before its first whole one, and after its last.
static int64_t count_vectors(const tx_strided_access *access, const int *sizes, int64_t run, int width) {
  int64_t first = access->first % width;
  for (const int *index = access->moving; index < access->moving + access->count; index++)
    first -= access->descending >> *index & 1 ? (sizes[*index] - 1) * access->strides[*index] : 0;
  int64_t head = -first & (width - 1), rest = run - head;
  return __builtin_popcountll((uint64_t)head) + rest / width + __builtin_popcountll((uint64_t)(rest % width));
}

tx_box_traffic tx_count_box_traffic(const tx_strided_access *access, const int *sizes, const int64_t *tiles,
                                    const tx_lane_layout *lanes) {
  int64_t run;
  double elements = count_elements(access, sizes, &run);
  int width = widest_vector(access, sizes, tiles, run);
  double instructions = elements / (double)run * (double)count_vectors(access, sizes, run, width);
  // Even where all threads load the same vector, it reaches their registers half at a time.
  double least = width * access->bytes > 8 ? 2 : 1;
  return (tx_box_traffic){elements, instructions,
                          instructions * TX_MAX(count_lines(access, sizes, lanes), least)};
}
