/* Compaction for what items point at. jemalloc moves nothing, so when many objects have gone and
 * left its pages full of holes, every core copies its small objects anew. Each copy lands in the
 * oldest hole, and the newer pages empty. The parts of a large collection stay where they are. */
#pragma once

/* This core has freed an item's object. */
void repack_note_freed_object(void);
