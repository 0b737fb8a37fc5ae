package store

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/source/command"
	"github.com/pgshunt/pgshunt/router"
)

// Keys holds what is derived from the configured secret.
type Keys struct {
	sealer cipher.AEAD
	// RolePassword is the password of the role that the proxy makes.
	RolePassword string
}

// DeriveKeys returns the same keys for the same secret, in every release.
func DeriveKeys(secret string) (Keys, error) {
	const keySize = 32
	material, err := hkdf.Key(sha256.New, []byte(secret), nil, "pgshunt sources 1", 2*keySize)
	if err != nil {
		return Keys{}, err
	}
	block, err := aes.NewCipher(material[:keySize])
	if err != nil {
		return Keys{}, err
	}
	sealer, err := cipher.NewGCMWithRandomNonce(block)
	return Keys{sealer: sealer, RolePassword: hex.EncodeToString(material[keySize:])}, err
}

// Connection is a stored upstream and its password.
type Connection struct {
	Name string
	command.Endpoint
	Password string
}

// binding ties a sealed password to its destination, so that whoever can edit
// the row still cannot have the password sent elsewhere, or in the clear.
func (c Connection) binding() []byte {
	return fmt.Appendf(nil, "%s\x00%d\x00%s\x00%s\x00%s", c.Host, c.Port, c.User, c.Database, c.SSLMode)
}

// PutConnection adds or replaces a connection.
func (s Store) PutConnection(ctx context.Context, keys Keys, c Connection) error {
	_, err := s.Exec(ctx, `INSERT INTO pgshunt_source.connections VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (name) DO UPDATE SET (host, port, user_name, database, ssl_mode, sealed_password) = ($2, $3, $4, $5, $6, $7)`,
		c.Name, c.Host, c.Port, c.User, c.Database, c.SSLMode, keys.sealer.Seal(nil, nil, []byte(c.Password), c.binding()))
	return err
}

// HasConnection reports whether a connection of that name is stored.
func (s Store) HasConnection(ctx context.Context, name string) (found bool, err error) {
	err = s.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pgshunt_source.connections WHERE name = $1)", name).Scan(&found)
	return found, err
}

// Connection returns a connection with its password unsealed.
func (s Store) Connection(ctx context.Context, keys Keys, name string) (Connection, error) {
	c := Connection{Name: name}
	var sealed []byte
	err := s.QueryRow(ctx, `SELECT host, port, user_name, database, ssl_mode, sealed_password
		FROM pgshunt_source.connections WHERE name = $1`, name).Scan(&c.Host, &c.Port, &c.User, &c.Database, &c.SSLMode, &sealed)
	if errors.Is(err, pgx.ErrNoRows) {
		return c, NoConnection(name)
	} else if err != nil {
		return c, err
	}
	password, err := keys.sealer.Open(nil, nil, sealed, c.binding())
	if err != nil {
		return c, pgerr.New(pgerr.NotInPrerequisiteState,
			fmt.Sprintf("the password of connection %s was sealed with another sources.secret, or its row was edited", router.QuoteIdent(name)),
			"Restore the secret, or run CREATE OR REPLACE CONNECTION.")
	}
	c.Password = string(password)
	return c, nil
}

// NoConnection is the error for a connection that does not exist.
func NoConnection(name string) error {
	return pgerr.New(pgerr.UndefinedObject, fmt.Sprintf("connection %s does not exist", router.QuoteIdent(name)),
		"Make one with CREATE CONNECTION, or name it under sources.connections in the proxy's configuration.")
}

// DeleteConnection removes a connection.
func (s Store) DeleteConnection(ctx context.Context, name string) error {
	_, err := s.Exec(ctx, "DELETE FROM pgshunt_source.connections WHERE name = $1", name)
	return err
}
