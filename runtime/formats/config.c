#include "runtime/formats/config.h"
#include "base/work.h"
#include "runtime/formats/json.h"
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { LONGEST_CONFIG = 16 << 20 };

static const char *path_beside(tx_context *context, const char *checkpoint) {
  struct stat status;
  const char *slash = strrchr(checkpoint, '/');
  if (stat(checkpoint, &status) == 0 && S_ISDIR(status.st_mode) && !(slash && !slash[1]))
    return tx_format(context, "%s/config.json", checkpoint);
  return tx_format(context, "%.*sconfig.json", slash ? (int)(slash + 1 - checkpoint) : 0, checkpoint);
}

static const char *last_error(tx_context *context) {
  tx_fail_if_out_of_memory(context);
  return tx_format(context, "%m");
}

// Gives the problem, if there is one.
static const char *parse(tx_context *context, tx_config *config, size_t length) {
  char *text = tx_allocate(context, length + 1, 1);
  FILE *stream = fopen(config->path, "rbe");
  if (!stream)
    return last_error(context);
  length = fread(text, 1, length, stream);
  fclose(stream);
  const char *problem;
  config->settings = tx_json_parse(context, text, length, &problem);
  return config->settings ? NULL : tx_format(context, "it is not valid JSON: %s", problem);
}

tx_config tx_read_config(tx_context *context, const char *checkpoint) {
  tx_config config = {.path = path_beside(context, checkpoint)};
  struct stat status;
  if (stat(config.path, &status) != 0)
    config.problem = errno == ENOENT ? NULL : last_error(context);
  else if (!S_ISREG(status.st_mode))
    config.problem = "it is not a plain file";
  else if (status.st_size > LONGEST_CONFIG)
    config.problem = tx_format(context, "it is larger than %s", tx_bytes_text(context, LONGEST_CONFIG));
  else
    config.problem = parse(context, &config, (size_t)status.st_size);
  return config;
}
