// Compiling, options, listing, and wrong calls.
#include "tests/unit/api/client.h"
#include <stdio.h>
#include <string.h>

TestSuite(api_program, .fini = client_finish);

static const char twice[] = "input x: f32[N]\noutput y = 2 * x";

static tx_status compile_with(const tx_options *options) {
  tx_free(program);
  return tx_compile(twice, strlen(twice), options, &program);
}

static void write_file(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

Test(api_program, a_program_that_did_not_parse_keeps_its_message) {
  client_options.path = "broken.tx";
  REFUSED(tx_compile("output y = (", 12, &client_options, &program), TX_ERROR_PROGRAM, "broken.tx:1:");
  REFUSED(tx_run(program), TX_ERROR_PROGRAM, "broken.tx:1:");
}

Test(api_program, null_is_refused) {
  cr_assert_eq(tx_run(NULL), TX_ERROR_USAGE);
  cr_assert_eq(tx_compile(twice, 1, NULL, NULL), TX_ERROR_USAGE);
  tx_free(NULL);
  REFUSED(tx_compile(NULL, 0, NULL, &program), TX_ERROR_USAGE, "NULL");
  client_compile(twice);
  REFUSED(tx_define(program, NULL, "1"), TX_ERROR_USAGE, "NULL");
  REFUSED(client_bind("x", TX_HOST, NULL, 2), TX_ERROR_USAGE, "NULL");
  REFUSED(tx_bind_file(program, "x", NULL), TX_ERROR_USAGE, "NULL");
  REFUSED(tx_input_count(program, NULL), TX_ERROR_USAGE, "NULL");
  REFUSED(tx_fetch(program, "y", NULL, 4), TX_ERROR_USAGE, "NULL");
}

Test(api_program, files_import_from_beside_them) {
  client_options.device = "cpu";
  REFUSED(tx_compile_file(client_path("main.tx"), &client_options, &program), TX_ERROR_USAGE, "main.tx");
  tx_free(program);
  write_file(client_path("main.tx"), "import \"half.tx\"\noutput y = half(3.0)");
  write_file(client_path("half.tx"), "def half(x) = x / 2");
  OK(tx_compile_file(client_path("main.tx"), &client_options, &program));
  OK(tx_run(program));
  client_expect("y", FLOATS(1.5f));
}

Test(api_program, options_may_be_older_or_newer) {
  struct {
    tx_options known;
    int64_t later;
  } options = {{.size = offsetof(tx_options, tune), .device = "cpu", .tune = 77}, 0};
  OK(compile_with(&options.known));
  options.known.size = sizeof options;
  REFUSED(compile_with(&options.known), TX_ERROR_USAGE, "77 is no level");
  options.known.tune = TX_TUNE_OFF;
  OK(compile_with(&options.known));
  options.later = 1;
  REFUSED(compile_with(&options.known), TX_ERROR_USAGE, "does not know");
  REFUSED(compile_with(&(tx_options){0}), TX_ERROR_USAGE, "sizeof(tx_options)");
}

Test(api_program, devices_are_named_exactly) {
  static const char *const wrong[] = {"gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999", ""};
  for (int k = 0; k < TX_COUNT(wrong); k++) {
    client_options.device = wrong[k];
    REFUSED(compile_with(&client_options), TX_ERROR_USAGE, "is no device");
  }
  client_options.device = "cuda:1";
  client_compile("output y = 1");
  REFUSED(tx_prepare(program), TX_ERROR_DEVICE, "there is no cuda:1");
}

Test(api_program, only_auto_falls_back) {
  tx_sim_configuration()->devices = 0;
  client_compile("output y = 1.0");
  REFUSED(tx_run(program), TX_ERROR_DEVICE, "found no GPU");
  cr_assert_null(tx_device(program));
  client_options.device = NULL;
  client_compile("output y = 1.0");
  OK(tx_run(program));
  OK(tx_run(program));
  cr_assert_str_eq(tx_device(program), "cpu");
  cr_assert_str_eq(client_notes,
                   "note: running on the CPU, since the NVIDIA driver found no GPU; see nvidia-smi "
                   "and CUDA_VISIBLE_DEVICES\n");
}

Test(api_program, auto_falls_back_without_nvrtc) {
  tx_sim_fail_call("tx_find_nvrtc", 1, 0);
  client_options.device = "auto";
  client_compile("output y = 1.0");
  OK(tx_run(program));
  cr_assert(strstr(client_notes, "since NVRTC was not found"));
  cr_assert_eq(tx_sim_live_resources(), 0);
}

Test(api_program, lists_inputs_before_their_shapes_are_known) {
  client_compile("type E = f32\ninput x: E[M, 3]\ninput rate: f32 = 0.5\nweights model.*\nstate count: i32\n"
                 "count = count + 1\noutput y[i] = sum[j](x[i, j]) * rate");
  int count;
  tx_info info = {.size = sizeof info};
  OK(tx_define(program, "E", "bf16"));
  OK(tx_input_count(program, &count));
  cr_assert_eq(count, 4);
  OK(tx_input_info(program, 0, &info));
  cr_assert(!strcmp(info.name, "x") && info.dtype == TX_BF16 && info.rank == 2 && !info.shape &&
            !info.optional);
  OK(tx_input_info(program, 1, &info));
  cr_assert(info.role == TX_ROLE_INPUT && info.optional);
  OK(tx_input_info(program, 2, &info));
  cr_assert(!strcmp(info.name, "model") && info.role == TX_ROLE_GROUP);
  REFUSED(tx_input_info(program, 4, &info), TX_ERROR_USAGE, "no input number 4");
  cr_assert_neq(tx_output_count(program, &count), TX_OK);

  OK(tx_define(program, "M", "5"));
  OK(tx_bind(program, "model.unused", TX_HOST, TX_F32, 0, NULL, &(float){0}));
  OK(tx_input_info(program, 0, &info));
  cr_assert(info.shape && info.shape[0] == 5 && info.shape[1] == 3 && info.bytes == 30);
  OK(tx_output_count(program, &count));
  cr_assert_eq(count, 2);
  OK(tx_output_info(program, 0, &info));
  cr_assert(!strcmp(info.name, "y") && info.role == TX_ROLE_OUTPUT && info.rank == 1 && info.shape[0] == 5);
  tx_info older = {.size = offsetof(tx_info, dtype), .rank = -7};
  OK(tx_output_info(program, 1, &older));
  cr_assert(!strcmp(older.name, "count") && older.role == TX_ROLE_STATE && older.rank == -7);
}

Test(api_program, unknown_names_get_a_suggestion) {
  client_options.device = "cpu";
  client_compile("size ROWS = 2\ninput scores: f32[ROWS]\noutput result = scores");
  float data[2];
  REFUSED(tx_define(program, "ROW", "1"), TX_ERROR_USAGE, "did you mean `ROWS`?");
  REFUSED(client_bind("score", TX_HOST, data, 2), TX_ERROR_USAGE, "did you mean `scores`?");
  REFUSED(tx_bind_output(program, "reslt", TX_HOST, data, sizeof data), TX_ERROR_USAGE,
          "did you mean `result`?");
  REFUSED(tx_fetch(program, "reslt", data, sizeof data), TX_ERROR_USAGE, "did you mean `result`?");
}

Test(api_program, wrong_bindings_are_refused_and_can_be_mended) {
  client_options.device = "cpu";
  client_compile(twice);
  float x[4] = {1, 2, 3, 4}, y[2];
  OK(tx_bind_output(program, "z", TX_HOST, y, sizeof y));
  REFUSED(client_bind("x", TX_HOST, x, -1), TX_ERROR_USAGE, "-1 elements");
  REFUSED(client_bind("x", TX_HOST, x, INT64_MAX), TX_ERROR_USAGE, "cannot have");
  REFUSED(client_bind("x", 7, x, 2), TX_ERROR_USAGE, "neither");
  REFUSED(tx_bind(program, "x", TX_HOST, 99, 0, NULL, x), TX_ERROR_USAGE, "type 99");
  REFUSED(tx_bind(program, "x", TX_HOST, TX_F32, 0, NULL, (char *)x + 1), TX_ERROR_USAGE, "not aligned");
  OK(tx_define(program, "N", "2"));
  REFUSED(tx_run(program), TX_ERROR_USAGE, "`x` is not bound");
  OK(tx_bind(program, "x", TX_HOST, TX_I32, 1, (int64_t[]){2}, x));
  REFUSED(tx_run(program), TX_ERROR_PROGRAM, "`x` is declared as f32, but is bound to i32");
  OK(client_bind("x", TX_HOST, x, 3));
  cr_assert_neq(tx_run(program), TX_OK);
  OK(client_bind("x", TX_DEVICE, x, 2));
  REFUSED(tx_run(program), TX_ERROR_USAGE, "no output `z`");
  REFUSED(tx_run(program), TX_ERROR_USAGE, "runs on the CPU");
  OK(client_bind("x", TX_HOST, x, 2));
  REFUSED(tx_fetch(program, "y", y, sizeof y), TX_ERROR_USAGE, "no value yet");
  OK(tx_bind_output(program, "y", TX_HOST, y, 4));
  REFUSED(tx_run(program), TX_ERROR_USAGE, "takes 8 bytes");
  OK(tx_bind_output(program, "y", TX_HOST, x + 1, sizeof y));
  REFUSED(tx_run(program), TX_ERROR_USAGE, "may not overlap `x`");
  OK(tx_bind_output(program, "y", TX_HOST, NULL, 0));
  OK(tx_run(program));
  cr_assert_str_empty(tx_message(program));
  REFUSED(tx_fetch(program, "y", y, 7), TX_ERROR_USAGE, "room for 7");
  client_expect("y", FLOATS(2, 4));
}

Test(api_program, an_output_too_large_for_the_host_suggests_smaller_sizes) {
  client_options.device = "cpu";
  client_compile("size N = 100000000\noutput y[i < N, j < N] = 1.0");
  REFUSED(tx_run(program), TX_ERROR_PROGRAM, "-D");
}

Test(api_program, the_shape_function_has_a_formula_where_a_size_may_vary) {
  static const float zeros[12];
  client_compile("input x: f32[M, N]\nfor k < N { x = f64(x) }\noutput y[i < M - 1, j] = x[i + 1, j]");
  OK(tx_bind(program, "x", TX_HOST, TX_F32, 2, (int64_t[]){4, 3}, zeros));
  const char *json;
  OK(tx_shape_function(program, &json));
  cr_assert_str_eq(json, "{\"sizes\":[{\"low\":2,\"high\":134217728,\"value\":4}],"
                         "\"inputs\":{\"x\":[[\"size\",0],3]},"
                         "\"outputs\":{\"y\":[[\"add\",[\"size\",0],-1],3]}}");
}
