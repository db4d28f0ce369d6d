/* SPDX-License-Identifier: GPL-2.0-only */

#include "owner.h"

#include <string.h>

#include "board.h"
#include "tpm.h"

/** The TPM holds these very bytes. A key of zeros is no key; no session can
 * have it, since it is of low order. */
static struct record {
	uint8_t owner[KEY_SIZE];
	uint8_t clients[MOST_CLIENTS][KEY_SIZE];
	struct melody melody;
} record;

_Static_assert(sizeof(record) == 322, "a new layout loses every enrolment");

static const uint8_t no_key[KEY_SIZE];

/** The keys are public, so the time that this takes may vary. */
static bool same(const uint8_t *a, const uint8_t *b)
{
	return memcmp(a, b, KEY_SIZE) == 0;
}

static int place_of(const uint8_t key[KEY_SIZE])
{
	for (int place = 0; place < MOST_CLIENTS; place++) {
		if (same(record.clients[place], key))
			return place;
	}
	return -1;
}

/** A CPU left outside could take over the TPM's registers in mid-command. */
static enum status commit(const struct record *changed)
{
	if (!board_hold_cpus())
		return STATUS_CPU_MISSING;
	if (!tpm_write_record(changed, sizeof(*changed)))
		return STATUS_DEVICE;
	record = *changed;
	return STATUS_DONE;
}

static enum status set_client(int place, const uint8_t key[KEY_SIZE])
{
	struct record changed = record;

	memcpy(changed.clients[place], key, KEY_SIZE);
	return commit(&changed);
}

bool owner_load(bool forget)
{
	return tpm_open_record(&record, sizeof(record), forget) &&
	       (!owner_exists() || melody_is_valid(&record.melody));
}

bool owner_exists(void)
{
	return !same(record.owner, no_key);
}

const uint8_t *owner_key(void)
{
	return record.owner;
}

const struct melody *owner_melody(void)
{
	return &record.melody;
}

const uint8_t *owner_client(unsigned place)
{
	return same(record.clients[place], no_key) ? NULL : record.clients[place];
}

enum role owner_role_of(const uint8_t key[KEY_SIZE])
{
	if (same(key, no_key))
		return ROLE_GUEST;
	if (same(key, record.owner))
		return ROLE_OWNER;
	return place_of(key) < 0 ? ROLE_GUEST : ROLE_ENROLLED;
}

enum status owner_enrol(const uint8_t key[KEY_SIZE], const struct melody *melody)
{
	struct record changed = {.melody = *melody};

	if (same(key, no_key))
		return STATUS_INVALID;
	memcpy(changed.owner, key, KEY_SIZE);
	if (same(key, record.owner))
		memcpy(changed.clients, record.clients, sizeof(changed.clients));
	return commit(&changed);
}

enum status owner_allow(const uint8_t key[KEY_SIZE])
{
	int free_place = place_of(no_key);

	if (same(key, no_key))
		return STATUS_INVALID;
	if (place_of(key) >= 0)
		return STATUS_DONE;
	return free_place < 0 ? STATUS_TOO_LONG : set_client(free_place, key);
}

enum status owner_revoke(const uint8_t key[KEY_SIZE])
{
	int place = place_of(key);

	return place < 0 ? STATUS_DONE : set_client(place, no_key);
}
