package admin

import (
	"encoding/base64"
	"time"
	"unicode/utf8"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/sinks"
)

// Message is a waiting or dead message.
type Message struct {
	ID         string    `json:"id"`
	Class      string    `json:"class,omitempty"`
	Partition  string    `json:"partition" doc:"The source partition."`
	Offset     int64     `json:"offset" doc:"The position in the source partition."`
	ReceivedAt time.Time `json:"received_at"`
	Cost       int64     `json:"cost"`
	Subject    string    `json:"subject,omitempty"`
	Topic      string    `json:"topic,omitempty"`
	Key        *Data     `json:"key,omitempty"`
	Headers    []Header  `json:"headers"`
	Body       *Data     `json:"body,omitempty" doc:"Absent if the body is null."`
	Size       int       `json:"size" doc:"The body's length in bytes."`
}

// Header is one of a message's headers.
type Header struct {
	Name  string `json:"name"`
	Value *Data  `json:"value,omitempty"`
}

// Data is a producer's bytes, unchanged: as Text if they are UTF-8, else as Base64.
type Data struct {
	Text   *string `json:"text,omitempty"`
	Base64 string  `json:"base64,omitempty"`
}

func newData(b []byte) *Data {
	switch {
	case b == nil:
		return nil
	case utf8.Valid(b):
		return &Data{Text: new(string(b))}
	}
	return &Data{Base64: base64.StdEncoding.EncodeToString(b)}
}

func newMessage(m *message.Message) Message {
	return Message{
		ID: m.Origin.ID().String(), Class: asText(m.Class), Partition: asText(m.Origin.Partition), Offset: m.Origin.Offset,
		ReceivedAt: time.Unix(0, m.Received).UTC(), Cost: m.Cost,
		Subject: asText(m.Subject), Topic: asText(m.Topic),
		Key: newData(m.Key), Body: newData(m.Body), Size: len(m.Body),
		Headers: mapped(m.Headers, func(h sinks.Header) Header {
			return Header{Name: asText(h.Name), Value: newData(h.Value)}
		}),
	}
}
