.PHONY: test upgrade bench bench-reload soak fuzz demo lint chart context deploy image image-offline image-programs e2e tools

# Set these on the command line. The environment does not count, so that no cluster is chosen by accident.
CONTEXT =
IMAGE = localhost/freshen:$(shell scripts/version.sh)
APP_IMAGE = docker.io/library/busybox:1.37
# The repository of the images that `make image-programs` packs. Without it, `make e2e` leaves reloading out.
PROGRAMS =
BUILDER = $(or $(shell command -v docker || command -v podman || command -v buildah),docker)

test: tools
	cargo test --locked

# The commit of the first release, whose records every later one has to read.
FIRST_RELEASE = bcd84e3

upgrade: tools
	mkdir -p target/previous
	git archive $(FIRST_RELEASE) | tar -x -C target/previous
	cd target/previous && cargo build --locked --target-dir target
	PREVIOUS=target/previous/target/debug/freshen cargo test --locked --test upgrade

# BENCH takes further arguments, such as --work fleet --peer 'COMMAND'.
bench: tools
	cargo build --locked --release
	cargo run --locked --example bench -- target/release/freshen $(BENCH)

bench-reload:
	@scripts/tools.sh helm4 kubectl jq
	@scripts/bench-reload.sh '$(CONTEXT)' '$(IMAGE)' '$(or $(PROGRAMS),localhost/programs)'

soak: tools
	SEQUENCES=15000 cargo test --locked --profile soak --lib the_promises_hold
	ROUNDS=100 cargo test --locked --test cluster walk::

fuzz:
	scripts/fuzz.sh

demo: tools
	cargo build --locked
	cargo run --locked --example demo

lint:
	scripts/tools.sh shellcheck actionlint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --test corpus --test upgrade -- -D warnings
	.tools/bin/shellcheck .ci/run scripts/*.sh plugins/*/*.sh
	.tools/bin/actionlint -shellcheck .tools/bin/shellcheck

chart:
	@scripts/tools.sh helm3 helm4 kubectl promtool jq
	@scripts/check-chart.sh
	@scripts/check-integrations.sh

context:
	@scripts/check-context.sh

deploy:
	@scripts/tools.sh helm4
	scripts/deploy.sh deploy

image:
	$(BUILDER) build --tag $(IMAGE) .

image-offline:
	scripts/image-offline.sh $(IMAGE) localhost/app:e2e

image-programs:
	scripts/image-programs.sh $(or $(PROGRAMS),localhost/programs)

e2e:
	@scripts/tools.sh helm3 helm4 kubectl
	@scripts/e2e.sh '$(CONTEXT)' '$(IMAGE)' '$(APP_IMAGE)' '$(PROGRAMS)'

tools:
	@scripts/tools.sh
