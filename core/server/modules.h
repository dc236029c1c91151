/* Starts and stops the modules (core/runtime/module.h) in the order that modules.c lists. */
#pragma once

#include "core/base/buffer.h"

/* These run on the main thread. After a failure, modules_stop stops the modules that started. */
MUST_CHECK bool modules_start(struct buffer *error);
void modules_stop(void);

/* These run on each core's thread. */
void modules_attach(void);
void modules_detach(void);
