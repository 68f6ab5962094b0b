// A saved program: its frame, its manifest, the source in that, and the embedded schedules. The images are
// the driver's to read. One that is refused is tried again with its lengths and its checksum made right.
#include "runtime/program/program.h"
#include "runtime/program/saved_file.h"
#include "tests/fuzz/harness.h"
#include <string.h>
#include <zlib.h>

// The layout is in docs/c-api.md.
enum { LENGTH_AT = 12, MANIFEST_LENGTH_AT = 20, MANIFEST_AT = 28, CHECKSUM_BYTES = 4 };
enum { SEEDS_ARCHITECTURE = 90 };

static void emit_embedded(tx_program *program, void *argument) {
  (void)argument;
  tx_context *context = program->host.context;
  tx_resolve_shapes(program);
  tx_variant variant = tx_present_variant(context, &program->specialisation,
                                          &(tx_gpu_facts){.target = tx_target_for(SEEDS_ARCHITECTURE)});
  const tx_plan *plan = tx_plan_variant(context, &program->specialisation, variant);
  program->device.compiler.embedded = program->device.embedded;
  tx_choices choices;
  if (tx_recall_choices(context, &program->device, plan, &choices))
    tx_emit_modules(context, plan, choices);
}

static void follow_embedded(tx_context *context, void *program) {
  tx_perform_or_fail(context, program, emit_embedded, NULL);
}

static bool open_saved(const char *bytes, size_t length) {
  const tx_options options = {.size = sizeof options, .device = "cpu", .cache_directory = ""};
  tx_program *program;
  tx_status status = tx_compile(bytes, length, &options, &program);
  fuzz_judge(status, tx_message(program));
  if (status == TX_OK)
    fuzz_attempt(follow_embedded, program);
  tx_free(program);
  return status == TX_OK;
}

// NULL if there is none.
static const char *find_embedded(const void *bytes, size_t length) {
  return memmem(bytes, length, "tx seal", strlen("tx seal"));
}

static void open_mended(tx_context *context, void *argument) {
  const tx_source *input = argument;
  char *bytes = tx_duplicate(context, input->text, input->length, 1);
  size_t end = input->length - CHECKSUM_BYTES;
  const char *embedded = find_embedded(bytes + MANIFEST_AT, end - MANIFEST_AT);
  memcpy(bytes + LENGTH_AT, &(uint64_t){input->length}, sizeof(uint64_t));
  if (embedded) // without one, the manifest's length stays the fuzzer's to choose
    memcpy(bytes + MANIFEST_LENGTH_AT, &(uint64_t){(uint64_t)(embedded - bytes) - MANIFEST_AT},
           sizeof(uint64_t));
  memcpy(bytes + end, &(uint32_t){(uint32_t)crc32_z(0, (unsigned char *)bytes, end)}, CHECKSUM_BYTES);
  open_saved(bytes, input->length);
}

// Any change to the source makes the embedded cache miss, so half of the changes are kept to that.
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t capacity, unsigned seed) {
  const char *embedded = seed % 2 ? find_embedded(bytes, length) : NULL;
  size_t kept = embedded ? (size_t)(embedded - (const char *)bytes) : 0;
  return kept + LLVMFuzzerMutate(bytes + kept, length - kept, capacity - kept);
}

// Anything else would be taken for a source, whose imports open files.
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
  tx_source input = {.text = (const char *)bytes, .length = length};
  if (tx_is_saved(input.text, length) && !open_saved(input.text, length) &&
      length >= MANIFEST_AT + CHECKSUM_BYTES)
    fuzz_attempt(open_mended, &input);
  return 0;
}
