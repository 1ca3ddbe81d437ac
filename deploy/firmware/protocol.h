/* Frames: COBS between zero bytes, little-endian fields, then CRC-16/CCITT-FALSE, high byte first.
 * guardband_bridge/drivers/board/frames.py is the other half. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PROTOCOL_VERSION 1
#define ANALOG_CHANNELS 4
#define OVERSAMPLING 4
#define PWM_CHANNELS 2
#define PWM_TOP 1000
#define RELAY_MASK 0x03
#define MAX_LIFETIME_MS 5000

enum action { READ = 1, ARM, DRIVE, STOP, CLEAR, REPLY = 0x80 };
enum fault { EXPIRED = 1, SENSOR_TRIP = 2, RESET_WHILE_ARMED = 4 };

struct __attribute__((packed)) command {
    uint8_t version, action;
    uint16_t sequence, boot;
    /* The lifetime runs from this time on our own clock, which the host copied from a reply. A
     * command that lay in a buffer is thus dead on arrival. */
    uint32_t clock_ms;
    uint16_t lifetime_ms;
    int16_t pwm[PWM_CHANNELS];
    uint8_t relays;
    struct {
        uint16_t low, high;
    } trips[ANALOG_CHANNELS];
};

struct __attribute__((packed)) reply {
    uint8_t version, action;
    uint16_t sequence, boot;
    uint32_t clock_ms;
    uint8_t armed, faults;
    uint16_t analog[ANALOG_CHANNELS];
    int32_t encoder;
    int16_t pwm[PWM_CHANNELS];
    uint8_t relays;
};

/* Takes one byte from the line. True if it ends a sound command, which is then in *command. */
bool protocol_receive(uint8_t byte, struct command *command);
void protocol_send(const struct reply *reply);
