# What the module uses of BearSSL, relative to its src/.

BEARSSL_SOURCES := aead/gcm.c codec/ccopy.c codec/dec32be.c codec/enc32be.c ec/ec_c25519_m31.c \
  hash/ghash_ctmul.c hash/sha2small.c kdf/hkdf.c mac/hmac.c symcipher/aes_x86ni.c \
  symcipher/aes_x86ni_ctr.c
