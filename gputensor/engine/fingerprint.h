// A 256-bit summary of some memory, which tells whether it has been written to since. It has the rounds of
// Yann Collet's XXH64, and keeps all four lanes. A round is one-to-one in its word, so a change to any
// one word always shows.

#include <stdint.h>
#include <string.h>

static inline void mix_stripe(uint64_t *lanes, const char *stripe) {
    for (int k = 0; k < 4; k++) {
        uint64_t word;
        memcpy(&word, stripe + 8 * k, 8);
        uint64_t sum = lanes[k] + word * 0xC2B2AE3D27D4EB4FULL;
        lanes[k] = (sum << 31 | sum >> 33) * 0x9E3779B185EBCA87ULL;
    }
}

static void take_fingerprint(const char *data, size_t nbytes, char *result) {
    uint64_t lanes[4] = {1, 2, 3, 4};
    char last[32] = {0};
    for (; nbytes >= 32; nbytes -= 32, data += 32) mix_stripe(lanes, data);
    if (nbytes) memcpy(last, data, nbytes);
    mix_stripe(lanes, last);
    memcpy(result, lanes, 32);
}
