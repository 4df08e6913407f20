package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
)

const maxSecretFile = 64 << 10

func poolEncryptCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "encrypt",
		Short: "Encrypt all stored secrets with the first key in WEIR_SECRETS_KEY",
		Long: `Encrypt the signing secrets, headers and URL credentials that are stored in clear or under
another key, in rules and their history. Afterwards only the first key is needed.
The workers may be running, and must have that key. It works on Postgres only.`,
		Example: "  WEIR_SECRETS_KEY=$NEW,$OLD weir pool encrypt",
		Args:    cobra.NoArgs,
		RunE: operate(func(c *call) error {
			svc, err := c.service()
			if err != nil {
				return err
			}
			done, err := svc.Encrypt(c.ctx)
			if err != nil {
				return err
			}
			return show(c.output, done, func(o *output, e admin.Encrypted) {
				o.line("Rewrote %s, and %s in the history. Only the first key is needed now.", count(e.Rules, "rule"), count(e.Edits, "edit"))
				if e.Unreadable > 0 {
					o.line("%s cannot be undone without a key that is not listed.", count(e.Unreadable, "edit"))
				}
			})
		}),
	}
}

// readFiles fills in the fields that come from files, so that no secret is in a shell's history or a list of processes.
func (f *setFlags) readFiles(c *call, req *admin.SetRule) (err error) {
	if req.Secrets, err = readSecrets(c, f.secretFile); err != nil {
		return fmt.Errorf("--secret-file: %w", err)
	}
	if req.AddSecrets, err = readSecrets(c, f.addSecretFile); err != nil {
		return fmt.Errorf("--add-secret-file: %w", err)
	}
	if req.Headers, err = readHeaders(c, f.headerFile); err != nil {
		return fmt.Errorf("--header-file: %w", err)
	}
	return nil
}

func readSecrets(c *call, path string) ([]string, error) {
	if path == "" {
		return nil, nil
	}
	if strings.HasPrefix(path, "whsec_") {
		return nil, errors.New("give the name of a file that holds the secret, or - and the secret on standard input")
	}
	text, err := readSecretFile(c, path)
	secrets := strings.Fields(text)
	if err == nil && len(secrets) == 0 {
		err = errors.New("the file is empty; --unset secrets removes a rule's secrets")
	}
	return secrets, err
}

func readHeaders(c *call, path string) (map[string]string, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readSecretFile(c, path)
	if errors.Is(err, fs.ErrNotExist) && strings.Contains(path, ":") {
		return nil, errors.New("give the name of a file that holds the headers, or - and the headers on standard input")
	}
	if err != nil {
		return nil, err
	}
	headers, err := policy.ParseHeaders(text)
	if err == nil && len(headers) == 0 {
		err = errors.New("the file is empty; --unset headers removes a rule's headers")
	}
	return headers, err
}

func readSecretFile(c *call, path string) (string, error) {
	file, err := c.open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSecretFile+1))
	if len(data) > maxSecretFile {
		err = errors.New("the file is too large to hold only secrets")
	}
	return strings.TrimPrefix(string(data), "\uFEFF"), err
}
