/* Segmentation offload for af_xdp on a veth, with the kernel in the place of a NIC.
 *
 * AF_XDP takes no large frames, and on a veth each one that it sends runs the other end's whole
 * receive path alone: half the rate of the kernel's own TCP, which hands the veth 64 KB at a time.
 * So frames that are to be cut up go the same way, through a packet socket. Both ways deliver
 * before they return, so frames stay in order. */
#pragma once

#include "core/base/buffer.h"
#include "dataplane/net/link.h"

enum { SEGMENTER_DATA_MIN = 8 * 1024, SEGMENTER_FRAME_MAX = 63 * 1024 };

MUST_CHECK bool segmenter_open(unsigned interface_index, struct buffer *error);
void segmenter_close(void);
bool segmenter_is_open(void);

/* From any core. False if the kernel did not take the frame. */
bool segmenter_send(const struct frame *frame);
