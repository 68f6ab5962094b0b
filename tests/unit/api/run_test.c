// What a run reads and writes, which must be the same on every device.
#include "runtime/formats/files.h"
#include "tests/unit/api/client.h"
#include <string.h>

TestSuite(api_run, .fini = client_finish);

static const char layer[] = "size T <= 8\ninput x: f32[T]\ninput scale: f32 = 2\nweights w: f32[2]\n"
                            "state calls: f32[1]\ncalls = calls + 1\noutput y = scale * x + w[1]";

ON_BOTH_DEVICES(api_run, inputs_are_read_by_each_run_and_states_persist) {
  float x[] = {1, 2, 3}, y[3] = {0};
  client_compile(layer);
  OK(client_bind("x", TX_HOST, x, 3));
  OK(client_bind("w", TX_HOST, FLOATS(0, 10)));
  client_expect("calls", FLOATS(0));
  OK(tx_run(program));
  client_expect("y", FLOATS(12, 14, 16));
  x[0] = 5;
  OK(tx_bind(program, "scale", TX_HOST, TX_F32, 0, NULL, &(float){3}));
  OK(tx_bind_output(program, "y", TX_HOST, y, sizeof y));
  OK(tx_launch(program, NULL));
  x[0] = -1;
  OK(tx_wait(program, NULL));
  cr_assert(y[0] == 25 && y[1] == 16 && y[2] == 19);
  client_expect("calls", FLOATS(2));

  float calls[] = {40};
  OK(client_bind("calls", TX_HOST, calls, 1));
  OK(client_bind("w", TX_HOST, FLOATS(0, 20)));
  OK(tx_launch(program, NULL));
  OK(tx_launch(program, NULL));
  client_expect("calls", FLOATS(42));
  client_expect("y", FLOATS(17, 26, 29));
  cr_assert_eq(calls[0], 40);
}

ON_BOTH_DEVICES(api_run, each_launch_fills_the_host_output_that_it_had) {
  float x[1], y[3] = {0};
  client_compile("input x: f32[1]\noutput y = x");
  OK(client_bind("x", TX_HOST, x, 1));
  for (int k = 0; k < TX_COUNT(y); k++) {
    x[0] = (float)k + 1;
    OK(tx_bind_output(program, "y", TX_HOST, &y[k], sizeof *y));
    OK(tx_launch(program, NULL));
  }
  OK(tx_wait(program, NULL));
  cr_assert(y[0] == 1 && y[1] == 2 && y[2] == 3, "%g %g %g", y[0], y[1], y[2]);
  y[2] = 7;
  OK(tx_wait(program, NULL));
  cr_assert_eq(y[2], 7, "a wait with no run before it has nothing to write");
}

ON_BOTH_DEVICES(api_run, a_host_output_survives_what_comes_before_the_wait) {
  static const char *const sources[] = {"size T <= 8\ninput x: f32[T]\noutput y = 2 * x",
                                        "input x: f32[T]\noutput y = 2 * x"};
  for (int k = 0; k < 2 * TX_COUNT(sources); k++) {
    float y[4] = {0};
    client_compile(sources[k / 2]);
    OK(client_bind("x", TX_HOST, FLOATS(1, 2, 3, 4)));
    OK(tx_bind_output(program, "y", TX_HOST, y, sizeof y));
    OK(tx_launch(program, NULL));
    OK(client_bind("x", TX_HOST, FLOATS(5, 6, 7)));
    OK(k % 2 ? tx_bind_output(program, "y", TX_HOST, NULL, 0) : tx_prepare(program));
    OK(tx_wait(program, NULL));
    cr_assert_arr_eq(y, ((float[]){2, 4, 6, 8}), sizeof y, "case %d", k);
  }
}

ON_BOTH_DEVICES(api_run, a_host_output_may_move_before_the_wait) {
  float before = 0, after;
  client_compile("output y = 3.0");
  REFUSED(tx_move_output(program, "y", &after), TX_ERROR_USAGE, "host memory");
  OK(tx_bind_output(program, "y", TX_HOST, &before, sizeof before));
  OK(tx_launch(program, NULL));
  after = before;
  before = -1;
  OK(tx_move_output(program, "y", &after));
  OK(tx_wait(program, NULL));
  cr_assert(before == -1 && after == 3);
  OK(tx_launch(program, NULL));
  after = -1;
  OK(tx_move_output(program, "y", NULL));
  OK(tx_run(program));
  cr_assert(before == -1 && after == -1);
  client_expect("y", FLOATS(3));
}

ON_BOTH_DEVICES(api_run, host_weights_are_read_once) {
  float w[] = {1, 2};
  client_compile("weights w: f32[2]\nweights m.*\noutput y = w + m.w");
  OK(client_bind("w", TX_HOST, w, 2));
  OK(client_bind("m.w", TX_HOST, w, 2));
  w[0] = 3;
  OK(tx_prepare(program));
  w[0] = 10;
  OK(tx_run(program));
  client_expect("y", FLOATS(6, 4));
  OK(client_bind("w", TX_HOST, w, 2));
  OK(tx_run(program));
  client_expect("y", FLOATS(13, 4));
}

ON_BOTH_DEVICES(api_run, arguments_are_copied) {
  char source[] = "input x: f32[N]\noutput x\nx = 2 * x", name[] = "x", value[] = "2";
  int64_t shape[] = {2};
  client_compile(source);
  memset(source, '?', sizeof source);
  OK(tx_define(program, "N", value));
  OK(tx_bind(program, name, TX_HOST, TX_F32, 1, shape, (float[]){1, 2}));
  name[0] = value[0] = '7';
  shape[0] = 7;
  OK(tx_run(program));
  client_expect("x", FLOATS(2, 4));
}

ON_BOTH_DEVICES(api_run, a_state_outlives_a_new_shape_unless_it_is_its_own) {
  client_compile("input x: f32[N]\nstate total: f32\nstate each: f32[N]\n"
                 "total = total + x[0]\neach = each + x");
  OK(client_bind("x", TX_HOST, FLOATS(1, 2, 3)));
  OK(tx_run(program));
  OK(client_bind("x", TX_HOST, FLOATS(10, 20)));
  OK(tx_run(program));
  client_expect("total", FLOATS(11));
  client_expect("each", FLOATS(10, 20));
}

ON_BOTH_DEVICES(api_run, empty_tensors) {
  client_compile("input x: f32[N]\noutput y = x + 1\noutput total = 5 + sum[i](x[i])");
  OK(client_bind("x", TX_HOST, NULL, 0));
  OK(tx_run(program));
  OK(tx_fetch(program, "y", NULL, 0));
  client_expect("total", FLOATS(5));
}

ON_BOTH_DEVICES(api_run, a_bad_subscript_fails_one_run) {
  client_options.path = "gather.tx";
  client_compile("input table: f32[3]\ninput at: i32[2]\noutput y[i] = table[at[i]]");
  int32_t at[] = {2, 7};
  OK(client_bind("table", TX_HOST, FLOATS(10, 11, 12)));
  OK(tx_bind(program, "at", TX_HOST, TX_I32, 1, (int64_t[]){2}, at));
  REFUSED(tx_run(program), TX_ERROR_PROGRAM, "gather.tx:3:");
  cr_assert(strstr(tx_message(program), "subscript 7 is out of range in dimension 0 of `table`, which has 3"),
            "%s", tx_message(program));
  at[1] = 0;
  OK(tx_run(program));
  client_expect("y", FLOATS(12, 10));
}

ON_BOTH_DEVICES(api_run, a_bounded_size_follows_shapes_and_definitions) {
  client_compile("size T <= 4\noutput y[t < T] = f32(T - t)");
  OK(tx_run(program));
  client_expect("y", FLOATS(4, 3, 2, 1));
  OK(tx_define(program, "T", "3"));
  client_expect("y", FLOATS(4, 3, 2, 1));
  OK(tx_run(program));
  client_expect("y", FLOATS(3, 2, 1));
  cr_assert_leq(tx_inspect_costs(program).variants, 1);

  client_compile(layer);
  OK(client_bind("w", TX_HOST, FLOATS(0, 10)));
  OK(client_bind("x", TX_HOST, (float[9]){0}, 9));
  REFUSED(tx_run(program), TX_ERROR_PROGRAM, "8");
  OK(client_bind("x", TX_HOST, FLOATS(1, 2, 3, 4)));
  OK(tx_run(program));
  client_expect("y", FLOATS(12, 14, 16, 18));
}

static void save(void *path) {
  const tx_tensor tensors[] = {{"x", TX_F64, 1, (int64_t[]){2}, (double[]){1, 2}},
                               {"layer.0.bias", TX_F32, 1, (int64_t[]){2}, (float[]){10, 20}}};
  tx_atomic_writes writes = {.context = &test_context};
  tx_atomic_write_tensors(tx_atomic_open(&writes, path), TX_FORMAT_SAFETENSORS, tensors, TX_COUNT(tensors),
                          NULL);
  tx_atomic_commit(&writes);
}

ON_BOTH_DEVICES(api_run, files_and_groups) {
  const char *path = client_path("data.safetensors");
  test_must_succeed(save, (void *)path);
  client_compile("input x: f32[N]\nweights model.*: bf16\noutput y = x + model.layer[0].bias");
  REFUSED(tx_bind_file(program, "x", client_path("none.npy")), TX_ERROR_USAGE, "none.npy");
  REFUSED(client_bind("model", TX_HOST, FLOATS(1)), TX_ERROR_USAGE, "is a group");
  OK(tx_bind_file(program, NULL, path));
  OK(tx_bind_file(program, "model", path));
  OK(tx_run(program));
  client_expect("y", FLOATS(11, 22));
  cr_assert(strstr(client_notes, "`x`") && !strstr(client_notes, "bias"), "%s", client_notes);
  OK(client_bind("model.layer.0.bias", TX_HOST, FLOATS(257, 64)));
  OK(client_bind("x", TX_HOST, FLOATS(3, 4)));
  OK(tx_run(program));
  client_expect("y", FLOATS(259, 68));
}

static void time_it(void *profile) { tx_inspect_timings(&test_context, profile); }

ON_BOTH_DEVICES(api_run, timing_leaves_outputs_and_states_alone) {
  float x[] = {1, 2, 3};
  client_compile(layer);
  OK(client_bind("x", TX_HOST, x, 3));
  OK(client_bind("w", TX_HOST, FLOATS(0, 10)));
  OK(tx_run(program));
  x[0] = 100;
  tx_profile timings = {.program = program};
  test_must_succeed(time_it, &timings);
  cr_assert_gt(timings.run_us, 0);
  client_expect("calls", FLOATS(1));
  client_expect("y", FLOATS(12, 14, 16));
}
