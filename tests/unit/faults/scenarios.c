#include "tests/unit/faults/scenarios.h"

#include "tests/sim/memory.h"
#include "tests/unit/faults/folder.h"
#include "tests/unit/faults/sweep.h"
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DATA "tests/unit/faults/data/"

enum { LONGEST = 1 << 17 };

static const float ramp[] = {1, 2, 3, 4, 5, 6, 7, 8};

static void compile(const char *source) {
  MAKE(first, tx_compile(source, strlen(source), &client_options, &first));
}

static void bind(tx_program *handle, const char *name, const float *data, int64_t count) {
  CALL(handle, tx_bind(handle, name, TX_HOST, TX_F32, 1, &count, data));
}

static bool are_equal(const float *actual, const float *expected, int count) {
  for (int k = 0; k < count; k++)
    if (actual[k] != expected[k])
      return false;
  return true;
}

static bool fetches(tx_program *handle, const char *name, const float *expected, int count) {
  static float actual[LONGEST];
  memset(actual, 0xff, count * sizeof(float));
  CALL(handle, tx_fetch(handle, name, actual, count * sizeof(float)));
  return are_equal(actual, expected, count);
}

// A round before this one must have left only whole files.
static void clear_folder(const char *folder, const char *ending) {
  EXPECT(folder_count_others(folder, ending) == 0);
  const folder_listing paths = folder_list(folder);
  TX_EACH (path, paths)
    unlink(*path);
}

static void empty_the_cache(void) { clear_folder(client_options.cache_directory, ".txc"); }

static void list_tensors(int64_t length) {
  int count = 0;
  tx_info info = {.size = sizeof info};
  CALL(first, tx_input_count(first, &count));
  EXPECT(count == 3);
  CALL(first, tx_input_info(first, 0, &info));
  EXPECT(strcmp(info.name, "x") == 0 && info.shape && info.shape[0] == length);
  CALL(first, tx_output_count(first, &count));
  EXPECT(count == 2);
  CALL(first, tx_output_info(first, 0, &info));
  EXPECT(info.bytes == length * sizeof(float));
  const char *text = "";
  size_t bytes = 0;
  CALL(first, tx_shape_function(first, &text));
  EXPECT(strstr(text, "\"y\":[[\"size\",0]]"));
  CALL(first, tx_serialize(first, &text, &bytes));
  EXPECT(bytes > 0 && memcmp(text + 1, "TXP", 3) == 0);
}

// A run that fails may or may not have changed the state.
static void run_from(const float *total, int count) {
  do
    bind(first, "total", total, count);
  while (!TRY(first, tx_run(first), TX_OK, ""));
}

void scenario_text(void) {
  static const float three[16] = {1, 2}, five[16] = {[15] = 5};
  static float y[2];
  empty_the_cache();
  compile("size SCALE = 1\ninput x: f32[N]\nweights w: f32[16]\nstate total: f32[N]\n"
          "total = total + x * 0.5\noutput y = x * sum[k](w[k]) * SCALE");
  CALL(first, tx_define(first, "SCALE", "00000000000000000000000000000000000002"));
  bind(first, "x", ramp, 2);
  bind(first, "w", three, 16);
  list_tensors(2);
  CALL(first, tx_bind_output(first, "y", TX_HOST, y, sizeof y));
  CALL(first, tx_prepare(first));
  run_from(ramp, 2);
  EXPECT(are_equal(y, FLOATS(6, 12)) && fetches(first, "total", FLOATS(1.5f, 3)));
  bind(first, "w", five, 16);
  bind(first, "x", ramp + 2, 1);
  run_from(ramp, 1);
  EXPECT(y[0] == 30 && fetches(first, "total", FLOATS(2.5f)));
}

void scenario_mistakes(void) {
  static const char unfinished[] = "output y = (1.5 +";
  static int32_t at[2];
  MAKE_FAILS(first, tx_compile(unfinished, strlen(unfinished), &client_options, &first), TX_ERROR_PROGRAM,
             "the end of the file");
  compile("input table: f32[3]\ninput at: i32[2]\noutput y[i] = table[at[i]]");
  CALL_FAILS(first, tx_bind_output(first, "z", TX_HOST, at, sizeof at), TX_ERROR_USAGE, "no output `z`");
  CALL_FAILS(first, tx_bind_file(first, "table", DATA "absent.npy"), TX_ERROR_USAGE, "No such file");
  CALL(first, tx_bind(first, "at", TX_HOST, TX_I32, 1, (int64_t[]){2}, at));
  bind(first, "table", ramp, 4);
  CALL_FAILS(first, tx_run(first), TX_ERROR_PROGRAM, "`table`");
  bind(first, "table", ramp, 3);
  at[1] = 3;
  CALL_FAILS(first, tx_run(first), TX_ERROR_PROGRAM, "subscript 3");
  at[1] = 2;
  CALL(first, tx_run(first));
  EXPECT(fetches(first, "y", FLOATS(1, 3)));
}

void scenario_files(void) {
  MAKE(first, tx_compile_file(DATA "main.tx", &client_options, &first));
  CALL(first, tx_bind_file(first, "x", DATA "x.npy"));
  CALL(first, tx_bind_file(first, NULL, DATA "deflated.npz"));
  CALL(first, tx_bind_file(first, "sheet", DATA "sheet.csv"));
  CALL(first, tx_bind_file(first, "model", DATA "shards"));
  CALL(first, tx_run(first));
  EXPECT(fetches(first, "y", FLOATS(1041.75f, 2083.25f)));
}

void scenario_groups(void) {
  static const char source[] = "state model.*; state m.*: f32[model]\n"
                               "m += grad(total(model * model), model); output sum = each(abs, m)";
  static const char *path;
  path = path ? path : client_path("states.safetensors");
  unlink(path);
  compile(source);
  bind(first, "model.w", ramp, 2);
  bind(first, "m.w", ramp, 2);
  while (!TRY(first, tx_write_file(first, NULL, path), TX_OK, ""))
    EXPECT(access(path, F_OK) != 0);
  MAKE(second, tx_copy(first, &client_options, &second));
  CALL(second, tx_bind_file(second, NULL, path));
  CALL(second, tx_prepare(second));
  EXPECT(fetches(second, "m.w", FLOATS(1, 2)));
}

void scenario_backward(void) {
  static const char *const outputs[] = {"y", NULL}, *const inputs[] = {"x", NULL};
  compile("size SCALE = 1\ninput x: f32[2]\noutput y = SCALE * x * x");
  CALL(first, tx_define(first, "SCALE", "3"));
  MAKE(second, tx_copy(first, &client_options, &second));
  MAKE(first, tx_differentiate(second, outputs, inputs, &client_options, &first));
  bind(second, "x", ramp, 2);
  CALL(second, tx_run(second));
  EXPECT(fetches(second, "y", FLOATS(3, 12)));
  sweep_free(&second);
  bind(first, "x", ramp, 2);
  bind(first, "y.grad", ramp + 2, 2);
  CALL(first, tx_run(first));
  EXPECT(fetches(first, "x.grad", FLOATS(18, 48)));
}

void scenario_saving(void) {
  static const char *folder, *path;
  static tx_key as_first_saved;
  const bool is_first = !path;
  if (is_first)
    mkdir(folder = client_path("saved"), 0700), path = client_path("saved/program.txp");
  clear_folder(folder, ".txp");
  MAKE(first, tx_compile_file(DATA "bounded.tx", &client_options, &first));
  CALL(first, tx_define(first, "SCALE", "3"));
  while (!TRY(first, tx_save(first, path), TX_OK, ""))
    EXPECT(access(path, F_OK) != 0);
  const tx_key saved = folder_file_key(path);
  as_first_saved = is_first ? saved : as_first_saved;
  EXPECT(tx_keys_equal(&saved, &as_first_saved));
  MAKE(second, tx_compile_file(path, &client_options, &second));
  bind(second, "x", ramp, 2);
  CALL(second, tx_run(second));
  EXPECT(fetches(second, "y", FLOATS(3.25f, 6.25f)));
}

static const float *all_of(float value) {
  static float values[2][LONGEST];
  static int turn;
  turn = !turn;
  for (int k = 0; k < LONGEST; k++)
    values[turn][k] = value;
  return values[turn];
}

void scenario_workers(void) {
  compile("input x: f32[N]\noutput y = sqrt(x * x) + x");
  bind(first, "x", all_of(3), LONGEST);
  CALL(first, tx_run(first));
  EXPECT(fetches(first, "y", all_of(6), LONGEST));
}

// It lasts as long as the test, and is not among the simulator's live resources.
static float *device_ramp(void) {
  return memcpy(tx_sim_create_region(TX_SIM_DEVICE, sizeof ramp)->start, ramp, sizeof ramp);
}

static void launch_on_stream(const float *x, int64_t count, float *y) {
  static char stream;
  memset(y, 0, sizeof ramp);
  CALL(first, tx_bind(first, "x", TX_DEVICE, TX_F32, 1, &count, x));
  CALL(first, tx_bind_output(first, "y", TX_DEVICE, y, sizeof ramp));
  CALL(first, tx_launch(first, &stream));
  CALL(first, tx_wait(first, &stream));
}

void scenario_replay(void) {
  static float *x, *y;
  if (!x)
    x = device_ramp(), y = device_ramp();
  const int graphs = tx_sim_call_count("cuGraphCreate");
  compile("size T <= 4\ninput x: f32[T]\nh = x\n"
          "for l < 8 { g[i < T] = cumsum[i](h[T - 1 - i]); h = g % 101 }\noutput y = h");
  launch_on_stream(x, 3, y);
  EXPECT(are_equal(y, FLOATS(86, 15, 65)));
  launch_on_stream(x + 4, 4, y);
  EXPECT(are_equal(y, FLOATS(74, 73, 26, 43)));
  EXPECT(tx_sim_call_count("cuGraphCreate") > graphs);
}

void scenario_product(void) {
  enum { SIDE = 64 };
  const int maps = tx_sim_call_count("cuTensorMapEncodeTiled");
  compile("input x: f32[64, 64]\noutput y[i, j] = f32(sum[k](bf16(x[i, k]) * bf16(x[j, k])))");
  const float *x = all_of(2);
  CALL(first, tx_bind(first, "x", TX_HOST, TX_F32, 2, (int64_t[]){SIDE, SIDE}, x));
  CALL(first, tx_run(first));
  EXPECT(fetches(first, "y", all_of(4 * SIDE), SIDE * SIDE));
  EXPECT(tx_sim_call_count("cuTensorMapEncodeTiled") > maps);
}

void scenario_tuning(void) {
  enum { COUNT = 2048 };
  empty_the_cache();
  client_options.tune = TX_TUNE_QUICK;
  tx_sim_configuration()->l2_bytes = COUNT * sizeof(float);
  compile("input x: f32[N]\noutput y = x + 1");
  bind(first, "x", all_of(2), COUNT);
  CALL(first, tx_run(first));
  EXPECT(fetches(first, "y", all_of(3), COUNT));
  EXPECT(tx_sim_call_count("cuEventElapsedTime") > 0);
}
