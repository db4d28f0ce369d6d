/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

#include "protocol.h"

/** Do what the mailbox asks, if anything. One CPU at a time may call this. */
void module_serve(struct mailbox *mailbox);
