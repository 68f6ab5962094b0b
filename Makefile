BUILD ?= build
CFLAGS ?= -O2 -g
FLAGS := -std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -fPIC -fvisibility=hidden -pthread -I. -Iinclude -I$(BUILD) -MMD
LIBRARIES := -ljansson -lz -lxxhash -ldl -lm -pthread
SOURCES := $(shell find base ir frontend passes codegen runtime -name '*.c')
GENERATED := $(if $(wildcard frontend/parser.y),$(BUILD)/frontend/parser.c $(BUILD)/frontend/lexer.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o) $(GENERATED:.c=.o)

$(BUILD)/tcc: $(patsubst %.c,$(BUILD)/%.o,$(wildcard cli/*.c)) $(BUILD)/libtx.a
	$(CC) $(CFLAGS) -o $@ $^ $(LIBRARIES)
$(BUILD)/libtx.a: $(OBJECTS)
	rm -f $@ && $(AR) rcs $@ $^
$(BUILD)/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $(CFLAGS) -c -o $@ $<
$(BUILD)/%.o: $(BUILD)/%.c | $(GENERATED)
	$(CC) $(FLAGS) $(CFLAGS) -c -o $@ $<
$(BUILD)/%.c: %.y
	@mkdir -p $(@D)
	bison -Wall -Werror -d -o $@ $<
$(BUILD)/%.c: %.l
	@mkdir -p $(@D)
	flex --header-file=$(@:.c=.h) -o $@ $<
$(filter $(BUILD)/frontend/%,$(OBJECTS)): $(wildcard frontend/*.tx)
$(filter $(BUILD)/codegen/%,$(OBJECTS)): $(wildcard codegen/device/*.cuh)
-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
