// Whatever is done to a file, reading it either works or is a fault of the data that names the file.
#include "runtime/formats/formats.h"
#include "tests/support/context.h"
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

TestSuite(files_damage, .fini = test_release);

typedef struct {
  tx_context context;
  const char *path;
} attempt;

static void read_everything(void *argument) {
  attempt *job = argument;
  const tx_file *file = tx_file_open(&job->context, job->path, NULL);
  TX_EACH (tensor, file->tensors)
    tx_file_read(&job->context, tensor, TX_F64, tensor->name, true);
}

static tx_status try_bytes(const char *bytes, size_t length) {
  int descriptor = memfd_create("damaged", 0);
  cr_assert_eq(write(descriptor, bytes, length), (ssize_t)length);
  char path[32];
  snprintf(path, sizeof path, "/dev/fd/%d", descriptor);
  attempt job = {.path = path};
  tx_status status = tx_protect(&job.context, read_everything, &job);
  if (status != TX_OK && (status != TX_ERROR_PROGRAM || !strstr(job.context.message, path)))
    cr_assert_fail("status %d: %s", status, job.context.message);
  tx_context_release(&job.context);
  close(descriptor);
  return status;
}

static void damage(tx_writer *file) {
  static const unsigned char replacements[] = {0, 1, 8, '9', '[', '\'', 0x7f, 0xff};
  cr_assert_eq(try_bytes(file->bytes, file->length), TX_OK);
  for (size_t at = 0; at < file->length; at++) {
    cr_assert_eq(try_bytes(file->bytes, at), TX_ERROR_PROGRAM, "%zu bytes passed for the whole file", at);
    char original = file->bytes[at];
    for (int k = 0; k < TX_COUNT(replacements); k++) {
      file->bytes[at] = (char)replacements[k];
      try_bytes(file->bytes, file->length);
    }
    file->bytes[at] = original;
  }
}

static void append(void *writer, const void *bytes, size_t length) { tx_write_bytes(writer, bytes, length); }

static void damage_each_format(void *context) {
  const tx_tensor tensors[] = {{"a", TX_F32, 2, (int64_t[]){2, 3}, (float[]){1, 2, 3, 4, 5, 6}},
                               {"b", TX_I16, 0, NULL, (int16_t[]){7}}};
  tx_writer npy = {.context = context}, npz = npy, safetensors = npy;
  tx_npy_produce(context, tensors, append, &npy);
  tx_npz_produce(context, tensors, TX_COUNT(tensors), append, &npz);
  tx_safetensors_produce(context, tensors, TX_COUNT(tensors), NULL, append, &safetensors);
  damage(&npy);
  damage(&npz);
  damage(&safetensors);
}

Test(files_damage, every_truncation_and_changes_to_every_byte) {
  test_must_succeed(damage_each_format, &test_context);
}
