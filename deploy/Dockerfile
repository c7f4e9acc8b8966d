# From the repository's root: docker build -f deploy/Dockerfile -t paceline .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /worker ./cmd/worker

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /worker /worker
USER 65532:65532
ENV PACELINE_CONFIG=/etc/paceline/paceline.yaml
ENTRYPOINT ["/worker"]
CMD ["run"]
