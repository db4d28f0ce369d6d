/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

#include "noise.h"

/** Answer a frame into out, which starts as zeros. An error changes no session,
 * and leaves nothing in out that may be sent. */
enum error session_answer(const struct key_pair *identity, const struct frame *in,
			  struct frame *out);
