// A .npz file. A member whose checksum is wrong is tried as it is, and then with the right one.
#define ZLIB_CONST
#include "tests/fuzz/harness.h"
#include <zlib.h>

static uint32_t true_checksum(const tx_file_storage *storage) {
  if (!storage->deflated)
    return (uint32_t)crc32_z(0, storage->bytes, storage->length);
  unsigned char piece[1 << 12];
  uLong checksum = 0;
  z_stream stream = {.next_in = storage->bytes, .avail_in = (uInt)storage->length};
  int status = inflateInit2(&stream, -MAX_WBITS);
  while (status == Z_OK && stream.total_out < storage->unpacked_length) {
    stream.next_out = piece;
    stream.avail_out = (uInt)TX_MIN(sizeof piece, storage->unpacked_length - stream.total_out);
    status = inflate(&stream, Z_NO_FLUSH);
    checksum = crc32_z(checksum, piece, (size_t)(stream.next_out - piece));
  }
  inflateEnd(&stream);
  return (uint32_t)checksum;
}

static void read_member(tx_file_tensor tensor) {
  tx_file_storage mended = *tensor.storage;
  mended.checksum = true_checksum(&mended);
  if (mended.checksum != tensor.storage->checksum)
    fuzz_read_as(&tensor, tensor.type);
  tensor.storage = &mended;
  fuzz_read(&tensor);
}

static void read_members(tx_context *context, void *mapping) {
  ((tx_mapping *)mapping)->context = context;
  const tx_file *file = tx_file_list(mapping, NULL);
  TX_EACH (tensor, file->tensors)
    read_member(*tensor);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
  tx_mapping file = fuzz_file("x.npz", bytes, length);
  fuzz_attempt(read_members, &file);
  return 0;
}
