/* An index of the channels and patterns that have a subscriber on any core, for PUBSUB and INFO.
 * Publishers never use it. */
#pragma once

#include "core/services/pubsub/topic.h"

/* These record that one more core, or one fewer, has subscribers to the name. */
MUST_CHECK bool channel_index_add(enum topic_kind kind, struct bytes name);
void channel_index_remove(enum topic_kind kind, struct bytes name);
