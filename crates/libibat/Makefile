# `make` builds libibat, and `make install PREFIX=...` installs it. DESTDIR stages the files elsewhere.
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
CARGO ?= cargo
CARGO_TARGET_DIR ?= ../../target

# Set this to install an object that is already built.
OBJECT ?= $(CARGO_TARGET_DIR)/release/libibat-so

.PHONY: all install

all:
	"$(CARGO)" build --release --package libibat --target-dir "$(CARGO_TARGET_DIR)"

# It builds nothing, so it can run as root, who may have no cargo.
install:
	@test -f "$(OBJECT)" || { echo "there is no $(OBJECT): run make first" >&2; exit 1; }
	install -D -m 755 "$(OBJECT)" "$(DESTDIR)$(LIBDIR)/libibat.so.1"
	ln -sf libibat.so.1 "$(DESTDIR)$(LIBDIR)/libibat.so"
	install -D -m 644 include/infiniband/at.h "$(DESTDIR)$(PREFIX)/include/infiniband/at.h"
