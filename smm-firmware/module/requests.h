/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

#include <stddef.h>

#include "protocol.h"

/** What a session knows of its other end. */
struct client {
	uint8_t key[KEY_SIZE];
	/** The text gathered for printing. */
	uint8_t text[TEXT_SIZE];
	size_t text_length;
};

/** Carry out an authentic request, if the client's role allows it. */
void request_serve(struct client *client, const struct payload *request, struct payload *reply);
