#include "runtime/formats/config.h"
#include "base/work.h"
#include "frontend/text.h"
#include "runtime/formats/json.h"
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *path_beside(tx_context *context, const char *checkpoint) {
  struct stat status;
  const char *slash = strrchr(checkpoint, '/');
  if (stat(checkpoint, &status) == 0 && S_ISDIR(status.st_mode) && !(slash && !slash[1]))
    return tx_format(context, "%s/config.json", checkpoint);
  return tx_format(context, "%.*sconfig.json", slash ? (int)(slash + 1 - checkpoint) : 0, checkpoint);
}

// Gives the problem, if there is one.
static const char *parse(tx_context *context, tx_config *config) {
  tx_source file = {.path = config->path};
  const char *problem = tx_read_plain_file(context, &file);
  if (problem)
    return problem;
  if (file.length > TX_LONGEST_SOURCE)
    return tx_format(context, "it is larger than %s", tx_bytes_text(context, TX_LONGEST_SOURCE));
  config->settings = tx_json_parse(context, file.text, file.length, &problem);
  return config->settings ? NULL : tx_format(context, "it is not valid JSON: %s", problem);
}

tx_config tx_read_config(tx_context *context, const char *checkpoint) {
  tx_config config = {.path = path_beside(context, checkpoint)};
  if (access(config.path, F_OK) == 0 || errno != ENOENT)
    config.problem = parse(context, &config);
  return config;
}
