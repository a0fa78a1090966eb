FROM rust:1.95-bookworm AS build
# Or debug.
ARG BUILD=release
WORKDIR /src
COPY . .
RUN cargo build --locked --bin duemq $([ "$BUILD" = debug ] || echo --release) \
    && install --strip "${CARGO_TARGET_DIR:-target}/$BUILD/duemq" /duemq

FROM debian:bookworm-slim
# The user has the numbers, and also the name, of the one in RabbitMQ's image, for which mounted files are readable.
RUN apt-get update -qq && apt-get install -qq --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && for name in duemq rabbitmq; do \
        groupadd --system --non-unique --gid 999 $name && useradd --system --non-unique --uid 999 --gid 999 $name || exit; \
    done \
    && install -d -o 999 -g 999 -m 0700 /var/lib/duemq && install -d -o 999 -g 999 -m 1777 /var/lib/rabbitmq \
    && install -d -o 999 -g 999 /etc/rabbitmq /etc/rabbitmq/conf.d \
    && for name in rabbitmqctl rabbitmq-diagnostics rabbitmq-plugins rabbitmq-server; do ln -s duemq /usr/bin/$name; done
COPY --from=build /duemq /usr/bin/duemq
COPY packaging/docker-entrypoint.sh /usr/local/bin/
# The broker starts as root only to take over its data folder.
ENV DUEMQ_AS_RABBITMQ=true DUEMQ_RUN_AS=999:999
# /var/lib/duemq is no VOLUME, so that a mount there is always the user's choice.
VOLUME /var/lib/rabbitmq
EXPOSE 5671 5672 15671 15672 15692
HEALTHCHECK CMD ["rabbitmq-diagnostics", "--quiet", "ping"]
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["serve"]
