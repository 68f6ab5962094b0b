#include "runtime/cache/cache.h"
#include "runtime/formats/files.h"
#include "tests/unit/api/client.h"
#include "tests/unit/faults/folder.h"
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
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

static _Atomic bool has_enough;

static void *keep_putting(void *directory) {
  static const char large[1 << 22];
  for (tx_context context = {0}; !has_enough; tx_context_release(&context))
    tx_cache_put(&context, directory, (tx_key){1, 2}, large, sizeof large);
  return NULL;
}

Test(runtime_cache, an_ending_process_waits_for_its_writers, .timeout = 60) {
  const char *directory = client_path("cache");
  pthread_t writer;
  cr_assert_eq(pthread_create(&writer, NULL, keep_putting, (void *)directory), 0);
  while (folder_count_others(directory, ".txc") == 0)
    usleep(100);
  tx_finish_cache_files();
  for (int look = 0; look < 100; look++, usleep(100))
    cr_assert_eq(folder_count_others(directory, ".txc"), 0);
  has_enough = true;
  pthread_join(writer, NULL);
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

static void put_many(const char *directory, uint64_t writer, uint64_t count) {
  for (uint64_t k = 0; k < count; k++)
    tx_cache_put(&test_context, directory, (tx_key){writer, k}, entry, sizeof entry);
}

static int64_t bytes_in(const char *directory) {
  int64_t entries, bytes;
  tx_cache_measure(&test_context, directory, &entries, &bytes);
  return bytes;
}

static void put_long_ago(const char *directory, tx_key key, int days) {
  const char *path = put(client_path("aside"), key);
  struct timespec then = {.tv_sec = time(NULL) - (time_t)days * 86400};
  cr_assert_eq(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
  cr_assert(tx_cache_create(&test_context, directory));
  cr_assert_eq(rename(path, tx_format(&test_context, "%s/%s", directory, basename(path))), 0);
}

Test(runtime_cache, what_has_gone_unused_longest_makes_room) {
  const char *directory = client_path("small"), *others = client_path("small/notes.txc");
  tx_key used = {1, 0}, unused = {2, 0};
  put_long_ago(directory, used, 9);
  put_long_ago(directory, unused, 2);
  cr_assert(close(creat(others, 0600)) == 0 && truncate(others, 1 << 20) == 0);
  cr_assert_not_null(get(directory, used));
  setenv("TX_CACHE_LIMIT", "32K", 1);
  put_many(directory, 3, 6);
  cr_assert_null(get(directory, unused));
  cr_assert_not_null(get(directory, used));
  cr_assert_eq(bytes_in(directory), 28 << 10);
  setenv("TX_CACHE_LIMIT", "0", 1);
  put_many(directory, 4, 1);
  cr_assert_eq(bytes_in(directory), 0);
  cr_assert_eq(access(others, F_OK), 0);
}

Test(runtime_cache, processes_keep_to_the_limit_together) {
  const char *directory = client_path("shared");
  setenv("TX_CACHE_LIMIT", "2m", 1);
  for (uint64_t writer = 0; writer < 4; writer++)
    if (fork() == 0) {
      put_many(directory, writer, 300);
      _exit(0);
    }
  for (int status; wait(&status) > 0;)
    cr_assert_eq(status, 0);
  cr_assert_leq(bytes_in(directory), 2 << 20);
  cr_assert_geq(bytes_in(directory), 3 << 19);
}

Test(runtime_cache, a_limit_that_is_no_size_is_refused) {
  static const char *const wrong[] = {"-1", "G", "1.5G", "2 GB", "lots"};
  for (int k = 0; k < TX_COUNT(wrong); k++) {
    setenv("TX_CACHE_LIMIT", wrong[k], 1);
    REFUSED(tx_compile("", 0, NULL, &program), TX_ERROR_USAGE, "TX_CACHE_LIMIT");
    tx_free(program);
    program = NULL;
  }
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
