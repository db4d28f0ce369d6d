/* SPDX-License-Identifier: GPL-2.0-only */

/* The few TPM 2.0 commands that the module needs. coreboot's own cannot send a
 * password, and would pass the owner's record through ordinary memory. */

#include "tpm.h"

#include "board.h"
#include "wipe.h"

#define ST_NO_SESSIONS 0x8001
#define ST_SESSIONS 0x8002
#define RS_PW 0x40000009
#define RH_PLATFORM 0x4000000c
#define ALG_SHA256 0x000b

#define CC_NV_UNDEFINE_SPACE 0x122
#define CC_HIERARCHY_CHANGE_AUTH 0x129
#define CC_NV_DEFINE_SPACE 0x12a
#define CC_NV_WRITE 0x137
#define CC_NV_READ 0x14e
#define CC_NV_READ_PUBLIC 0x169
#define CC_PCR_EXTEND 0x182

#define RC_SUCCESS 0
#define RC_FAILURE 0x101
#define RC_NO_SUCH_HANDLE 0x18b
#define RC_YIELDED 0x908
#define RC_TESTING 0x90a
#define RC_RETRY 0x922

#define NV_PPWRITE (1u << 0)
#define NV_WRITEALL (1u << 12)
#define NV_PPREAD (1u << 16)
#define NV_WRITTEN (1u << 29)
#define NV_PLATFORMCREATE (1u << 30)

#define RECORD_INDEX 0x01400754
#define RECORD_ATTRIBUTES (NV_PPWRITE | NV_WRITEALL | NV_PPREAD | NV_PLATFORMCREATE)

#define HEADER_SIZE 10
/** A TPMS_NV_PUBLIC with no policy. */
#define PUBLIC_SIZE 14
#define ATTEMPTS 1000

static struct buffer {
	uint8_t bytes[512];
	size_t size;
} command, response;

static uint8_t password[DIGEST_SIZE];
static uint16_t password_size;

static void put(uint32_t number, int size)
{
	while (size--)
		command.bytes[command.size++] = (uint8_t)(number >> (8 * size));
}

static void put_bytes(const void *bytes, size_t size)
{
	memcpy(command.bytes + command.size, bytes, size);
	command.size += size;
}

static void put_sized(const void *bytes, uint16_t size)
{
	put(size, 2);
	put_bytes(bytes, size);
}

static uint32_t get(size_t offset, int size)
{
	uint32_t number = 0;

	while (size--)
		number = number << 8 | response.bytes[offset++];
	return number;
}

static void begin(uint16_t tag, uint32_t code, uint32_t handle)
{
	command.size = 0;
	put(tag, 2);
	put(0, 4);
	put(code, 4);
	put(handle, 4);
}

/** Add a password session, with the first size bytes of the password. */
static void authorize(uint16_t size)
{
	put(9u + size, 4);
	put(RS_PW, 4);
	put(0, 2); /* nonce */
	put(0, 1); /* attributes */
	put_sized(password, size);
}

static void begin_on_record(uint32_t code)
{
	begin(ST_SESSIONS, code, RH_PLATFORM);
	put(RECORD_INDEX, 4);
	authorize(password_size);
}

/** Send the command, and return the response code. */
static uint32_t run(void)
{
	size_t size = command.size;
	uint32_t code = RC_RETRY;

	command.size = 2;
	put((uint32_t)size, 4);
	for (int i = 0; i < ATTEMPTS; i++) {
		WIPE(response);
		response.size =
			board_tpm(command.bytes, size, response.bytes, sizeof(response.bytes));
		bool whole = response.size >= HEADER_SIZE && get(2, 4) == response.size;
		code = whole ? get(6, 4) : RC_FAILURE;
		if (code != RC_RETRY && code != RC_TESTING && code != RC_YIELDED)
			break;
	}
	return code;
}

bool tpm_extend(uint32_t pcr, const uint8_t digest[DIGEST_SIZE])
{
	begin(ST_SESSIONS, CC_PCR_EXTEND, pcr);
	authorize(0);
	put(1, 4);
	put(ALG_SHA256, 2);
	put_bytes(digest, DIGEST_SIZE);
	return run() == RC_SUCCESS;
}

bool tpm_claim_platform(void)
{
	if (!board_random(password, sizeof(password)))
		return false;
	begin(ST_SESSIONS, CC_HIERARCHY_CHANGE_AUTH, RH_PLATFORM);
	authorize(0);
	put_sized(password, sizeof(password));
	password_size = sizeof(password);
	return run() == RC_SUCCESS;
}

static bool define_record(uint16_t size)
{
	begin(ST_SESSIONS, CC_NV_DEFINE_SPACE, RH_PLATFORM);
	authorize(password_size);
	put(0, 2); /* The index has no password of its own. */
	put(PUBLIC_SIZE, 2);
	put(RECORD_INDEX, 4);
	put(ALG_SHA256, 2);
	put(RECORD_ATTRIBUTES, 4);
	put(0, 2); /* nor a policy */
	put(size, 2);
	return run() == RC_SUCCESS;
}

static bool read_record(void *record, uint16_t size)
{
	const size_t data = HEADER_SIZE + 4 + 2;

	begin_on_record(CC_NV_READ);
	put(size, 2);
	put(0, 2);
	if (run() != RC_SUCCESS || response.size < data + size || get(data - 2, 2) != size)
		return false;
	memcpy(record, response.bytes + data, size);
	return true;
}

bool tpm_open_record(void *record, uint16_t size, bool forget)
{
	const size_t public = HEADER_SIZE + 2;

	memset(record, 0, size);
	begin(ST_NO_SESSIONS, CC_NV_READ_PUBLIC, RECORD_INDEX);
	uint32_t code = run();
	if (code != RC_SUCCESS)
		return code == RC_NO_SUCH_HANDLE && define_record(size);

	/* Under other firmware, an OS may have made an index that it can read. */
	uint32_t attributes = get(public + 6, 4);
	bool is_ours = get(public - 2, 2) == PUBLIC_SIZE &&
		       (attributes & ~NV_WRITTEN) == RECORD_ATTRIBUTES &&
		       get(public + 12, 2) == size;
	if (is_ours && !forget)
		return !(attributes & NV_WRITTEN) || read_record(record, size);
	begin_on_record(CC_NV_UNDEFINE_SPACE);
	return run() == RC_SUCCESS && define_record(size);
}

bool tpm_write_record(const void *record, uint16_t size)
{
	begin_on_record(CC_NV_WRITE);
	put_sized(record, size);
	put(0, 2);
	return run() == RC_SUCCESS;
}
