package settings

import (
	"crypto/tls"
	"crypto/x509"
	"strings"
)

func newTLS() *tls.Config { return &tls.Config{MinVersion: tls.VersionTLS12} }

// armored returns a PEM or .creds text. The variable holds either the text or its file's path.
func (r *reader) armored(v *text) string {
	text := r.text(v)
	if text == "" || v.file != "" || strings.Contains(text, "-----BEGIN") {
		return text
	}
	return r.file(v, text, "has no -----BEGIN line, and cannot be read as a file")
}

// tls returns nil if none of the three is set.
func (r *reader) tls(v *certificates) *tls.Config {
	ca, cert, key := &v.CA, &v.Cert, &v.Key
	if !ca.given() && !cert.given() && !key.given() {
		return nil
	}
	config := newTLS()
	if text := r.armored(ca); text != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(text)) {
			r.fail(ca, "holds no PEM certificate")
		}
	}
	certText, keyText := r.armored(cert), r.armored(key)
	switch {
	case cert.given() && !key.given():
		r.fail(key, "is required with %s", cert.name)
	case key.given() && !cert.given():
		r.fail(cert, "is required with %s", key.name)
	case certText != "" && keyText != "":
		pair, err := tls.X509KeyPair([]byte(certText), []byte(keyText))
		if err != nil {
			r.fail(cert, "and %s are not a PEM certificate and its unencrypted key: %v", key.name, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config
}
