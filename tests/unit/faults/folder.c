#include "tests/unit/faults/folder.h"

#include "tests/support/context.h"
#include <criterion/criterion.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

folder_listing folder_list(const char *folder) {
  folder_listing paths = {0};
  glob_t files = {0};
  glob(tx_format(&test_context, "%s/{*,.[!.]*}", folder), GLOB_BRACE, NULL, &files);
  for (size_t k = 0; k < files.gl_pathc; k++)
    TX_PUSH(&test_context, paths, tx_format(&test_context, "%s", files.gl_pathv[k]));
  globfree(&files);
  return paths;
}

int folder_count_others(const char *folder, const char *ending) {
  const folder_listing paths = folder_list(folder);
  int others = 0;
  TX_EACH (path, paths)
    others += strcmp(*path + strlen(*path) - strlen(ending), ending) != 0;
  return others;
}

tx_key folder_file_key(const char *path) {
  FILE *file = fopen(path, "rbe");
  if (!file)
    cr_assert_fail("cannot open %s", path);
  char piece[4096];
  tx_key key = {0};
  for (size_t length; (length = fread(piece, 1, sizeof piece, file)) > 0;)
    tx_key_add(&key, piece, length);
  fclose(file);
  return key;
}
