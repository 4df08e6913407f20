package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/weir/weir/internal/operate/admin"
)

// Client is the admin.Operator at a worker's address. It is safe for concurrent use.
type Client struct {
	base  *url.URL
	token string
	http  *http.Client
}

// NewClient returns a client of the worker at baseURL, such as http://127.0.0.1:8080. The token
// may be empty.
func NewClient(baseURL, token string) (*Client, error) {
	base, err := url.Parse(baseURL)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("not a URL such as http://127.0.0.1:8080")
	}
	base.Path, base.RawPath = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), Prefix), ""
	return &Client{base: base, token: token, http: &http.Client{
		Timeout: admin.MaxOrderTimeout + time.Minute,
		// A followed redirect would turn a write into a read.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Close ends the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

func (r read[In, Out]) call(ctx context.Context, c *Client, in In) (Out, error) {
	return exchange[Out](ctx, c, http.MethodGet, r.path, queryOf(reflect.ValueOf(in)), nil)
}

func (w write[In, Out]) call(ctx context.Context, c *Client, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, fmt.Errorf("encode request: %w", err)
	}
	if int64(len(body)) >= w.maxBody {
		return out, fmt.Errorf("the request has %d bytes and the API takes under %d: split it, or set WEIR_DATABASE_URL", len(body), w.maxBody)
	}
	return exchange[Out](ctx, c, http.MethodPost, w.path, nil, body)
}

func exchange[Out any](ctx context.Context, c *Client, method, path string, query url.Values, body []byte) (out Out, err error) {
	target := c.base.JoinPath(Prefix, path)
	target.RawQuery = query.Encode()
	req, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set(actorHeader, url.QueryEscape(admin.Actor(ctx)))
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return out, fmt.Errorf("reach the API at %s (is a worker running there?): %w", c.base.Host, errors.Unwrap(err))
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return out, c.errorOf(resp)
	}
	if err := json.NewDecoder(resp.Body).Decode(&out); err != nil {
		return out, fmt.Errorf("read the answer of %s (is it a Weir worker?): %w", c.base.Host, err)
	}
	return out, nil
}

// errorOf returns the error that the service gave the server, as far as the answer tells.
func (c *Client) errorOf(resp *http.Response) error {
	if resp.StatusCode == http.StatusTooManyRequests {
		return fmt.Errorf("too many wrong tokens came from this address: try again in %s s", resp.Header.Get("Retry-After"))
	}
	var problem huma.ErrorModel
	if json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&problem) != nil || problem.Detail == "" {
		return fmt.Errorf("%s answered %s (is it a Weir worker?)", c.base.Host, resp.Status)
	}
	text := problem.Detail
	for _, detail := range problem.Errors {
		text += fmt.Sprintf("\n%s: %s", detail.Location, detail.Message)
	}
	for cause, status := range statuses {
		if status == resp.StatusCode {
			return &admin.Error{Cause: cause, Message: text}
		}
	}
	return errors.New(text)
}

// queryOf is the reverse of what huma does with a struct's query tags.
func queryOf(request reflect.Value) url.Values {
	query := url.Values{}
	for _, field := range reflect.VisibleFields(request.Type()) {
		name, value := field.Tag.Get("query"), request.FieldByIndex(field.Index)
		if name == "" || value.IsZero() {
			continue
		}
		switch v := value.Interface().(type) {
		case time.Time:
			query.Set(name, v.UTC().Format(time.RFC3339Nano))
		case []int64:
			ids := make([]string, len(v))
			for i, id := range v {
				ids[i] = strconv.FormatInt(id, 10)
			}
			query.Set(name, strings.Join(ids, ","))
		default:
			query.Set(name, fmt.Sprint(v))
		}
	}
	return query
}
