// Saved programs through tx.h. tests/system/files/test_saved.py has the format and the command.
#include "tests/unit/api/client.h"
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

TestSuite(api_save, .fini = client_finish);

static const char scale[] = "size T <= 4\ninput x: f32[T]\nweights w: f32[1]\noutput y = x * w[0]";
static const float ramp[] = {1, 2, 3, 4, 5}, tripled[] = {3, 6, 9, 12, 15}, three[] = {3};

static tx_status open_bytes(const char *bytes, size_t length) {
  tx_free(program);
  return tx_compile(bytes, length, &client_options, &program);
}

static void open_with_no_nvrtc(const char *path) {
  tx_free(program);
  setenv("TX_SIM_NO_NVRTC", "1", 1);
  OK(tx_compile_file(path, &client_options, &program));
  OK(client_bind("w", TX_HOST, three, 1));
}

Test(api_save, goes_on_running_and_runs_again_with_no_nvrtc) {
  client_compile(scale);
  OK(client_bind("w", TX_HOST, three, 1));
  OK(client_bind("x", TX_HOST, ramp, 3));
  OK(tx_launch(program, NULL));
  OK(tx_save(program, client_path("p.txp")));
  client_expect("y", tripled, 3);
  OK(tx_run(program));
  client_expect("y", tripled, 3);
  open_with_no_nvrtc(client_path("p.txp"));
  for (int count = 0; count <= 4; count++) {
    OK(client_bind("x", TX_HOST, ramp, count));
    OK(tx_run(program));
    client_expect("y", tripled, count);
  }
  tx_free(program);
  program = NULL;
  cr_assert_eq(tx_sim_live_resources(), 0);
}

Test(api_save, has_unaligned_variants_only_if_such_a_pointer_is_bound) {
  const float *x = client_device_copy(ramp, 5);
  client_compile(scale);
  OK(tx_save(program, client_path("aligned.txp")));
  OK(client_bind("x", TX_DEVICE, x + 1, 4));
  OK(tx_save(program, client_path("both.txp")));
  open_with_no_nvrtc(client_path("aligned.txp"));
  OK(client_bind("x", TX_DEVICE, x + 1, 4));
  REFUSED(tx_run(program), TX_ERROR_DEVICE, "lacks the kernels");
  OK(client_bind("x", TX_DEVICE, x, 4));
  OK(tx_run(program));
  open_with_no_nvrtc(client_path("both.txp"));
  for (int first = 0; first < 2; first++) {
    OK(client_bind("x", TX_DEVICE, x + first, 4));
    OK(tx_run(program));
    client_expect("y", tripled + first, 4);
  }
}

Test(api_save, a_failure_leaves_no_file) {
  client_use_new_cache();
  client_compile(scale);
  REFUSED(tx_save(program, NULL), TX_ERROR_USAGE, "NULL");
  tx_sim_fail_call("nvrtcCompileProgram", 2, 0);
  REFUSED(tx_save(program, client_path("p.txp")), TX_ERROR_DEVICE, "NVRTC failed");
  DIR *folder = opendir(client_path("."));
  for (const struct dirent *entry; (entry = readdir(folder));)
    cr_expect_eq(entry->d_type, DT_DIR, "%s is left", entry->d_name);
  closedir(folder);
  OK(tx_save(program, client_path("p.txp")));
}

Test(api_save, every_cut_and_every_changed_byte_is_refused) {
  client_options.device = "cpu";
  client_compile(scale);
  OK(tx_save(program, client_path("p.txp")));
  char bytes[1024];
  FILE *file = fopen(client_path("p.txp"), "rb");
  size_t length = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  OK(open_bytes(bytes, length));
  for (size_t at = 0; at < length; at++) {
    if (at > 0)
      REFUSED(open_bytes(bytes, at), TX_ERROR_PROGRAM, "the saved program is truncated");
    bytes[at] ^= 0x10;
    REFUSED(open_bytes(bytes, length), TX_ERROR_PROGRAM, "the saved program is ");
    bytes[at] ^= 0x10;
  }
}

Test(api_save, survives_a_failure_of_any_call) {
  client_use_new_cache();
  client_compile("input x: f32[4]\noutput y = 3 * x");
  OK(tx_save(program, client_path("p.txp")));
  for (int nth = 1, calls = 1; nth <= calls; nth++) {
    tx_free(program);
    cr_assert_eq(tx_sim_live_resources(), 0, "after call %d failed", nth - 1);
    OK(tx_compile_file(client_path("p.txp"), &client_options, &program));
    OK(client_bind("x", TX_HOST, ramp, 4));
    int before = tx_sim_call_count("*");
    tx_sim_fail_call("*", nth, 0);
    tx_status status = tx_save(program, client_path("p.txp"));
    status = status ? status : tx_prepare(program);
    cr_assert(status == TX_OK || status == TX_ERROR_DEVICE, "call %d: %s", nth, tx_message(program));
    calls = status == TX_OK ? tx_sim_call_count("*") - before : nth + 1;
    tx_sim_fail_call("*", 0, 0);
    OK(tx_run(program));
    client_expect("y", tripled, 4);
  }
}

Test(api_save, serializing_needs_no_shapes) {
  client_compile("size K = 1\ninput x: f32[N]\noutput y = K * x");
  OK(tx_define(program, "K", "3"));
  const char *bytes;
  size_t length;
  OK(tx_serialize(program, &bytes, &length));
  tx_program *original = program;
  OK(tx_compile(bytes, length, &client_options, &program));
  tx_free(original);
  OK(client_bind("x", TX_HOST, FLOATS(1, 2)));
  OK(tx_run(program));
  client_expect("y", FLOATS(3, 6));
}
