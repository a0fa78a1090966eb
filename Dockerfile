FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin duemq

FROM debian:bookworm-slim
RUN useradd --system --uid 10001 --user-group duemq && install -d -o duemq -g duemq -m 0700 /var/lib/duemq
COPY --from=build /src/target/release/duemq /usr/bin/duemq
RUN ln -s duemq /usr/bin/rabbitmqctl
USER duemq
ENV DUEMQ_DATA_DIR=/var/lib/duemq DUEMQ_AMQP_LISTEN=0.0.0.0:5672 DUEMQ_HTTP_LISTEN=0.0.0.0:15672
VOLUME /var/lib/duemq
EXPOSE 5672 15672
HEALTHCHECK CMD ["duemq", "ctl", "--quiet", "ping"]
ENTRYPOINT ["duemq"]
CMD ["serve"]
