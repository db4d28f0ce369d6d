"""Print the RSA key that signs a packaged enclave. It is no secret.

The processor demands a signature under a 3072-bit key with exponent 3. Tunic neither trusts
MRSIGNER nor seals to it, and any host can sign the image anew, so the key guards nothing. A fixed
one lets anyone repeat a package byte for byte.
"""

import sys

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

EXPONENT = 3
# The first primes above two round numbers that suit the exponent.
P = 3 * 2**1534 + 3797
Q = 7 * 2**1533 + 3069


def main() -> None:
    d = pow(EXPONENT, -1, (P - 1) * (Q - 1))
    public = rsa.RSAPublicNumbers(EXPONENT, P * Q)
    numbers = rsa.RSAPrivateNumbers(P, Q, d, d % (P - 1), d % (Q - 1), pow(Q, -1, P), public)
    pem = numbers.private_key().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    sys.stdout.buffer.write(pem)


if __name__ == "__main__":
    main()
