#include "runtime/formats/config.h"
#include "base/file.h"
#include "base/work.h"
#include "frontend/text.h"
#include "runtime/formats/json.h"
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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
  struct stat status;
  if (stat(checkpoint, &status) == 0 && S_ISDIR(status.st_mode) && *basename(checkpoint))
    checkpoint = tx_format(context, "%s/", checkpoint);
  tx_config config = {.path = tx_path_beside(context, checkpoint, "config.json")};
  if (access(config.path, F_OK) == 0 || errno != ENOENT)
    config.problem = parse(context, &config);
  return config;
}
