# Needs gcc-avr and avr-libc; `make flash PORT=/dev/ttyACM0` also needs avrdude.
BUILD ?= build
PORT ?=
# 57600 for a Nano with the old boot loader.
BAUD ?= 115200
CFLAGS := -mmcu=atmega328p -DF_CPU=16000000UL -std=gnu11 -Os -Wall -Wextra -Werror

$(BUILD)/firmware.hex: $(BUILD)/firmware.elf
	avr-objcopy -O ihex -j .text -j .data $< $@

$(BUILD)/firmware.elf: $(wildcard *.c) $(wildcard *.h)
	mkdir -p $(BUILD)
	avr-gcc $(CFLAGS) -o $@ $(filter %.c,$^)

.PHONY: flash
flash: $(BUILD)/firmware.hex
	$(if $(PORT),,$(error name the board's port, as in: make flash PORT=/dev/ttyACM0))
	avrdude -p atmega328p -c arduino -b $(BAUD) -P $(PORT) -U flash:w:$<:i
