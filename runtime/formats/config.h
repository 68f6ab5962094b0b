// The config.json that is published beside a checkpoint.
#pragma once

#include "frontend/frontend.h"

// Reads the one in `checkpoint`, if that is a folder, or else beside it. The result lasts as long as the
// context. Few programs ask for a setting, so nothing that is wrong with the file is an error here.
tx_config tx_read_config(tx_context *context, const char *checkpoint);
