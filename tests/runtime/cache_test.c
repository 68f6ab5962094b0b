#include "runtime/cache.h"
#include "tests/api/client.h"
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

TestSuite(runtime_cache, .fini = client_finish);

static const char entry[] = "twenty-one bytes long";

static const char *only_file(const char *directory) {
  glob_t files;
  cr_assert(glob(tx_format(&test_context, "%s/*", directory), 0, NULL, &files) == 0 && files.gl_pathc == 1);
  const char *path = tx_format(&test_context, "%s", files.gl_pathv[0]);
  globfree(&files);
  return path;
}

static const char *get(const char *directory, tx_key key) {
  size_t bytes;
  return tx_cache_get(&test_context, directory, key, &bytes);
}

static const char *put(const char *directory, tx_key key) {
  tx_cache_put(&test_context, directory, key, entry, sizeof entry);
  cr_assert_str_eq(get(directory, key), entry);
  return only_file(directory);
}

static void flip(const char *path, off_t at) {
  int file = open(path, O_RDWR);
  char byte = 0;
  cr_assert(file >= 0 && pread(file, &byte, 1, at) == 1);
  byte ^= 1;
  cr_assert(pwrite(file, &byte, 1, at) == 1 && close(file) == 0);
}

Test(runtime_cache, any_damage_is_a_miss) {
  const char *directory = client_path("a/b");
  tx_key key = {1, 2};
  off_t size = sizeof(tx_key) + sizeof entry;
  for (off_t at = 0; at < size; at++) {
    flip(put(directory, key), at);
    cr_assert_null(get(directory, key));
    cr_assert_eq(truncate(put(directory, key), at), 0);
    cr_assert_null(get(directory, key));
  }
  const char *path = put(directory, key);
  cr_assert_eq(truncate(path, size + 1), 0);
  cr_assert_null(get(directory, key));
  cr_assert_eq(rename(put(client_path("other"), (tx_key){3, 4}), path), 0);
  cr_assert_null(get(directory, key));
  cr_assert(unlink(path) == 0 && mkfifo(path, 0600) == 0);
  cr_assert_null(get(directory, key));
}

Test(runtime_cache, parts_of_a_key_stay_apart) {
  tx_key one = {0}, other = {0};
  tx_key_add_text(&one, "ab");
  tx_key_add_text(&one, "c");
  tx_key_add_text(&other, "a");
  tx_key_add_text(&other, "bc");
  cr_assert_neq(one.low, other.low);
}

Test(runtime_cache, the_directory_comes_from_the_environment) {
  unsetenv("TX_CACHE_DIR");
  setenv("HOME", "/home/a", 1);
  setenv("XDG_CACHE_HOME", "relative", 1);
  cr_assert_str_eq(tx_cache_directory(&test_context, NULL), "/home/a/.cache/tx");
  setenv("XDG_CACHE_HOME", "/caches", 1);
  cr_assert_str_eq(tx_cache_directory(&test_context, NULL), "/caches/tx");
  setenv("TX_CACHE_DIR", "/ours", 1);
  cr_assert_str_eq(tx_cache_directory(&test_context, NULL), "/ours");
  cr_assert_str_eq(tx_cache_directory(&test_context, "chosen"), "chosen");
  cr_assert_null(tx_cache_directory(&test_context, ""));
}

static int compilations_to_run(void) {
  client_compile("input x: f32[2]\noutput y = x + 1");
  OK(client_bind("x", TX_HOST, FLOATS(1, 2)));
  OK(tx_run(program));
  client_expect("y", FLOATS(2, 3));
  return tx_inspect_costs(program).compilations;
}

Test(runtime_cache, a_program_compiles_only_on_a_miss) {
  client_use_new_cache();
  cr_assert_eq(compilations_to_run(), 1);
  int uses_of_nvrtc = tx_sim_call_count("nvrtcVersion");
  cr_assert_eq(compilations_to_run(), 0);
  cr_assert_eq(tx_sim_call_count("nvrtcVersion"), uses_of_nvrtc);
  const char *path = only_file(client_options.cache_directory);
  flip(path, 100);
  cr_assert_eq(compilations_to_run(), 1);
  cr_assert_eq(compilations_to_run(), 0);
  tx_sim_configuration()->architecture = 80;
  cr_assert_eq(compilations_to_run(), 1);
  client_options.cache_directory = path; // a file, so nothing can be kept
  cr_assert_eq(compilations_to_run(), 1);
}
