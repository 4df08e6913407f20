# Build from the repository's root: docker build -f deploy/Dockerfile -t weir .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN --mount=type=cache,target=/go/pkg/mod go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=dev
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
    -ldflags "-s -w -X github.com/weir/weir/internal/version.release=$VERSION" \
    -o /out/weir ./cmd/weir

# Certificate authorities, and no shell.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/weir /usr/local/bin/weir
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
# On this address the API and the dashboard need WEIR_ADMIN_TOKEN or WEIR_VIEWER_TOKEN.
ENV WEIR_HTTP_ADDR=:8080
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/weir"]
CMD ["run"]
