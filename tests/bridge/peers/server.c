/* A libmodbus TCP server on loopback, whose port it prints first. Before it answers a read of the
 * temperature, it prints the power and takes the temperature from its standard input. */
#include <arpa/inet.h>
#include <modbus.h>
#include <stdio.h>

enum { TEMPERATURE = 0x2000, POWER = 0x2600 };

int main(void) {
    modbus_t *context = modbus_new_tcp("127.0.0.1", 0);
    modbus_mapping_t *map = modbus_mapping_new(0, 0, POWER + 1, 0);
    int listener = modbus_tcp_listen(context, 1);
    struct sockaddr_in address;
    socklen_t size = sizeof address;
    if (getsockname(listener, (struct sockaddr *)&address, &size)) return 1;
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%d\n", ntohs(address.sin_port));
    if (modbus_tcp_accept(context, &listener) < 0) return 1;

    uint8_t request[MODBUS_TCP_MAX_ADU_LENGTH];
    for (int length; (length = modbus_receive(context, request)) > 0;) {
        if (request[7] == 3 && (request[8] << 8 | request[9]) == TEMPERATURE) {
            printf("%d\n", map->tab_registers[POWER]);
            if (scanf("%hu", &map->tab_registers[TEMPERATURE]) != 1) return 1;
        }
        modbus_reply(context, request, length, map);
    }
}
