/* SPDX-License-Identifier: GPL-2.0-only */

/* The boundary between the module and the OS.
 *
 * The OS owns the mailbox, and its other CPUs and its devices may write there
 * while we run. So the state is read once, and a frame is copied into SMRAM
 * before anything looks at it. No frame holds an address, and nothing else in
 * the mailbox is ever read. The OS can raise an SMI at any time, but the order
 * to start is obeyed only once, and coreboot gives it before the OS runs. */

#include "module.h"

#include <bearssl.h>
#include <string.h>

#include "clock.h"
#include "noise.h"
#include "owner.h"
#include "session.h"
#include "tpm.h"

static enum { NEW, RUNNING, FAILED } phase;
static struct key_pair identity;

static bool measure_key(struct event *event)
{
	br_sha256_context hash;
	struct event measured = {.name = KEY_EVENT_NAME};

	br_sha256_init(&hash);
	br_sha256_update(&hash, KEY_EVENT_LABEL, strlen(KEY_EVENT_LABEL));
	br_sha256_update(&hash, identity.public, KEY_SIZE);
	br_sha256_out(&hash, measured.digest);
	*event = measured;
	return tpm_extend(MEASUREMENT_PCR, measured.digest);
}

/** The caller has logged the earlier events, and learns of success from the
 * magic. The OS does not exist yet. */
static bool start(struct mailbox *mailbox, bool forget_owner)
{
	uint32_t events = mailbox->event_count;

	if (events >= MAILBOX_EVENTS || !clock_start() || !tpm_claim_platform() ||
	    !owner_load(forget_owner) || !noise_make_key(&identity) ||
	    !measure_key(&mailbox->events[events]))
		return false;
	mailbox->event_count = events + 1;
	mailbox->version = MAILBOX_VERSION;
	memcpy(mailbox->key, identity.public, KEY_SIZE);
	memcpy(mailbox->magic, MAILBOX_MAGIC, sizeof(mailbox->magic));
	return true;
}

static void answer(struct frame *shared)
{
	struct frame in = *shared, out = {0};
	enum error error = ERROR_FAILED;

	/* Keeps the compiler from reading the shared frame in place of the copy. */
	__asm__ volatile("" : : "r"(&in) : "memory");
	if (phase == RUNNING)
		error = session_answer(&identity, &in, &out);
	if (error)
		out = (struct frame){.kind = KIND_ERROR, .error = error};
	*shared = out;
}

void module_serve(struct mailbox *mailbox)
{
	uint32_t state = __atomic_load_n(&mailbox->state, __ATOMIC_ACQUIRE);

	switch (state) {
	case STATE_START:
	case STATE_START_UNOWNED:
		if (phase == NEW)
			phase = start(mailbox, state == STATE_START_UNOWNED) ? RUNNING : FAILED;
		break;
	case STATE_REQUEST:
		answer(&mailbox->frame);
		break;
	case STATE_PING:
		break;
	default:
		return;
	}
	__atomic_store_n(&mailbox->state, STATE_DONE, __ATOMIC_RELEASE);
}
