# spantriage in front of Arize Phoenix. Agents on this machine send to localhost:4317 or localhost:4318.
#   docker compose -f deploy/compose/compose.yaml up --build
#   docker compose -f deploy/compose/compose.yaml exec spantriage cat /var/lib/spantriage/token
name: spantriage

services:
  spantriage:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
      - 127.0.0.1:4319:4319  # the console, at /ui/
      - 127.0.0.1:13133:13133
    volumes:
      - ./config.yaml:/etc/spantriage/config.yaml:ro
      - spantriage:/var/lib/spantriage
    tmpfs: [/tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 15s  # longer than shutdown_timeout
    depends_on: [phoenix]  # so that spantriage stops first, and drains while Phoenix is still up

  phoenix:
    image: arizephoenix/phoenix:version-23.6.0
    environment:
      PHOENIX_WORKING_DIR: /data
      PHOENIX_TELEMETRY_ENABLED: "false"
    ports:
      - 127.0.0.1:6006:6006
    volumes:
      - phoenix:/data
    restart: unless-stopped

volumes:
  spantriage:
  phoenix:
