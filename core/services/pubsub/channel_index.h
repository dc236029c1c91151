/* The names that have a subscriber on any core, for PUBSUB and INFO. Publishers never look here. */
#pragma once

#include "core/services/pubsub/topic.h"

/* One more core, or one fewer, has such a topic. */
MUST_CHECK bool channel_index_add(enum topic_kind kind, struct bytes name);
void channel_index_remove(enum topic_kind kind, struct bytes name);
