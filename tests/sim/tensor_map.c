// The rules that NVIDIA documents for cuTensorMapEncodeTiled, but for one that its driver does not enforce:
// strides may overlap, and come in any order.
#include "tests/sim/tensor_map.h"

#include "tests/sim/hopper.h"
#include <string.h>

enum { LONGEST_BOX = 256, LONGEST_STEP = 8 };

_Static_assert(sizeof(tx_sim_map_fields) <= sizeof(CUtensorMap), "the fields must fit");

static const int element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4}; // by CUtensorMapDataType

static const char *check_dimension(uint64_t extent, uint64_t stride, unsigned box, unsigned step) {
  if (extent < 1 || extent > 1ull << 32)
    return "an extent must be from 1 to 2^32";
  if (stride % TX_SIM_CHUNK_BYTES || stride >= 1ull << 40)
    return "a stride must be a multiple of 16 below 2^40";
  if (box < 1 || box > LONGEST_BOX)
    return "a box must span from 1 to 256 elements";
  return step < 1 || step > LONGEST_STEP ? "a step must be from 1 to 8" : NULL;
}

const char *tx_sim_encode_map(CUtensorMap *map, unsigned type, unsigned rank, void *address,
                              const uint64_t *extents, const uint64_t *strides, const unsigned *box,
                              const unsigned *steps) {
  if (!map || (uintptr_t)map % _Alignof(CUtensorMap))
    return "the map must be aligned to 128 bytes";
  if (type >= TX_COUNT(element_bytes))
    return "the type must be one of whole bytes";
  if (rank < 1 || rank > TX_SIM_MAP_RANK)
    return "the rank must be from 1 to 5";
  if ((uintptr_t)address % TX_SIM_CHUNK_BYTES)
    return "the tensor must be aligned to 16 bytes";
  tx_sim_map_fields fields = {.address = address, .rank = rank, .mark = TX_SIM_MAP_MARK};
  for (unsigned k = 0; k < rank; k++) {
    const char *problem = check_dimension(extents[k], k ? strides[k - 1] : 0, box[k], steps[k]);
    if (problem)
      return problem;
    fields.extents[k] = (int64_t)extents[k];
    fields.strides[k] = k ? (int64_t)strides[k - 1] : element_bytes[type];
    fields.box[k] = box[k];
    fields.steps[k] = steps[k];
  }
  const unsigned width = box[0] * element_bytes[type];
  if (width % TX_SIM_CHUNK_BYTES || width > TX_SIM_ROW_BYTES)
    return "a box's row must be a multiple of 16 bytes, and at most 128";
  memcpy(map, &fields, sizeof fields);
  return NULL;
}
