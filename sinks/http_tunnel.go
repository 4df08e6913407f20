package sinks

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	socks "golang.org/x/net/proxy"
)

// errBadProxy does not quote the URL, which may hold a password.
var errBadProxy = errors.New("HTTP_PROXY or HTTPS_PROXY is not an http, https or socks5 URL")

// tunnel connects to address through a proxy. Go's transport can ask a proxy only for the URL's host.
func tunnel(ctx context.Context, proxy *url.URL, address string) (c net.Conn, err error) {
	switch proxy.Scheme {
	case "http":
		c, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), "80")))
	case "https":
		c, err = new(tls.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), "443")))
	default:
		dialer, _ := socks.FromURL(proxy, socks.Direct)
		if dialer, ok := dialer.(socks.ContextDialer); ok {
			return dialer.DialContext(ctx, "tcp", address)
		}
		return nil, errBadProxy
	}
	if err != nil {
		return nil, fmt.Errorf("connect to the proxy: %w", err)
	}
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	if err = askForTunnel(c, proxy.User, address); !stop() || err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("ask the proxy for %s: %w", address, cmp.Or(ctx.Err(), err))
	}
	return c, nil
}

func askForTunnel(c net.Conn, user *url.Userinfo, address string) error {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if user != nil {
		password, _ := user.Password()
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := req.Write(c); err != nil {
		return err
	}
	// The client speaks first in the tunnel, so the buffer takes nothing of it.
	resp, err := http.ReadResponse(bufio.NewReader(io.LimitReader(c, maxResponseBytes)), req) //nolint:bodyclose // the body is the tunnel
	if err == nil && resp.StatusCode/100 != 2 {
		return fmt.Errorf("HTTP %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	return err
}
