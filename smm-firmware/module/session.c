/* SPDX-License-Identifier: GPL-2.0-only */

/* The table of sessions, and the order of their frames. */

#include "session.h"

#include "owner.h"
#include "requests.h"
#include "wipe.h"

#define SESSIONS 32

/** On pages without code: a CPU takes a write near code for code that modifies itself. */
static struct session {
	/** 0 in a free place. */
	uint32_t number;
	uint64_t counter, last_used;
	struct cipher receiving, sending;
	struct client client;
} sessions[SESSIONS] __attribute__((aligned(4096)));

static uint64_t uses;

static struct session *find(uint32_t number)
{
	for (int i = 0; number && i < SESSIONS; i++) {
		if (sessions[i].number == number)
			return &sessions[i];
	}
	return NULL;
}

/** Take a free place, or else that of the session idle longest. */
static struct session *allocate(void)
{
	static uint32_t number;
	struct session *oldest = &sessions[0];

	for (int i = 1; i < SESSIONS; i++) {
		if (sessions[i].last_used < oldest->last_used)
			oldest = &sessions[i];
	}
	do
		number++;
	while (!number || find(number));
	*oldest = (struct session){.number = number, .last_used = ++uses};
	return oldest;
}

static enum error answer_hello(struct handshake *handshake, const struct key_pair *identity,
			       const struct frame *in, struct frame *out)
{
	struct welcome welcome = {0};

	if (in->session || in->counter)
		return ERROR_MALFORMED;
	if (!noise_read_hello(handshake, identity, in->message))
		return ERROR_NOT_AUTHENTIC;
	memcpy(welcome.owner, owner_key(), KEY_SIZE);
	welcome.role = owner_role_of(handshake->their_static);
	if (!noise_write_welcome(handshake, &welcome, out->message))
		return ERROR_FAILED;

	struct session *session = allocate();
	memcpy(session->client.key, handshake->their_static, KEY_SIZE);
	noise_split(handshake, &session->receiving, &session->sending);
	out->kind = KIND_WELCOME;
	out->session = session->number;
	return ERROR_NONE;
}

static enum error answer_request(const struct frame *in, struct frame *out)
{
	struct session *session = find(in->session);
	struct payload request, reply;

	if (!session)
		return ERROR_NO_SESSION;
	if (in->counter != session->counter)
		return ERROR_COUNTER;
	if (!noise_open(&session->receiving, in->counter, in->message, &request))
		return ERROR_NOT_AUTHENTIC;
	session->counter++;
	session->last_used = ++uses;

	request_serve(&session->client, &request, &reply);
	noise_seal(&session->sending, in->counter, &reply, out->message);
	out->kind = KIND_REPLY;
	out->session = in->session;
	out->counter = in->counter;
	if (reply.operation == OP_CLOSE && reply.status == STATUS_DONE)
		WIPE(*session);
	WIPE(request);
	WIPE(reply);
	return ERROR_NONE;
}

enum error session_answer(const struct key_pair *identity, const struct frame *in,
			  struct frame *out)
{
	if (in->error || in->unused[0] || in->unused[1])
		return ERROR_MALFORMED;
	if (in->kind == KIND_REQUEST)
		return answer_request(in, out);
	if (in->kind != KIND_HELLO)
		return ERROR_MALFORMED;

	struct handshake handshake;
	enum error error = answer_hello(&handshake, identity, in, out);
	WIPE(handshake);
	return error;
}
