//! The `Accounts` service.

use std::time::Duration;

use tidelog_coordinator::accounts::{self, NewToken, UserChange};
use tidelog_proto::v1::accounts_server::Accounts;
use tidelog_proto::v1::*;
use tonic::Request;

use super::{Reply, Service};

#[tonic::async_trait]
impl Accounts for Service {
    async fn create_user(&self, request: Request<CreateUserRequest>) -> Reply<CreateUserResponse> {
        let CreateUserRequest { name, password, admin } = request.into_inner();
        self.call_async(|access| async move {
            let user = access.create_user(&name, password.as_deref(), admin).await?;
            Ok(CreateUserResponse { user: Some(encode_user(user)) })
        })
        .await
    }

    async fn list_users(&self, _: Request<ListUsersRequest>) -> Reply<ListUsersResponse> {
        self.call(|access| {
            Ok(ListUsersResponse { users: access.users()?.into_iter().map(encode_user).collect() })
        })
        .await
    }

    async fn alter_user(&self, request: Request<AlterUserRequest>) -> Reply<AlterUserResponse> {
        let AlterUserRequest { name, password, admin, produce_rate, fetch_rate } =
            request.into_inner();
        self.call_async(|access| async move {
            let change = UserChange { is_admin: admin, produce_rate, fetch_rate };
            let user = access.alter_user(&name, password.as_deref(), change).await?;
            Ok(AlterUserResponse { user: Some(encode_user(user)) })
        })
        .await
    }

    async fn delete_user(&self, request: Request<DeleteUserRequest>) -> Reply<DeleteUserResponse> {
        self.call_async(|access| async move {
            access.delete_user(&request.get_ref().name).await.map(|()| DeleteUserResponse {})
        })
        .await
    }

    async fn create_token(
        &self,
        request: Request<CreateTokenRequest>,
    ) -> Reply<CreateTokenResponse> {
        let CreateTokenRequest { user, note, ttl_ms } = request.into_inner();
        self.call_async(|access| async move {
            let ttl = ttl_ms.map(Duration::from_millis);
            let (token, text) = access.create_token(NewToken { user, note, ttl }).await?;
            Ok(CreateTokenResponse { token: Some(encode_token(token)), text })
        })
        .await
    }

    async fn list_tokens(&self, _: Request<ListTokensRequest>) -> Reply<ListTokensResponse> {
        self.call(|access| {
            let tokens = access.tokens()?.into_iter().map(encode_token).collect();
            Ok(ListTokensResponse { tokens })
        })
        .await
    }

    async fn revoke_token(
        &self,
        request: Request<RevokeTokenRequest>,
    ) -> Reply<RevokeTokenResponse> {
        self.call_async(|access| async move {
            access.revoke_token(&request.get_ref().id).await.map(|()| RevokeTokenResponse {})
        })
        .await
    }

    async fn grant(&self, request: Request<GrantRequest>) -> Reply<GrantResponse> {
        let rule = request.into_inner().rule.unwrap_or_default();
        self.call_async(|access| async move {
            access.grant(rule.try_into()?).await.map(|()| GrantResponse {})
        })
        .await
    }

    async fn deny(&self, request: Request<DenyRequest>) -> Reply<DenyResponse> {
        let rule = Rule { deny: true, ..request.into_inner().rule.unwrap_or_default() };
        self.call_async(|access| async move {
            access.grant(rule.try_into()?).await.map(|()| DenyResponse {})
        })
        .await
    }

    async fn list_rules(&self, _: Request<ListRulesRequest>) -> Reply<ListRulesResponse> {
        self.call(|access| {
            Ok(ListRulesResponse { rules: access.rules()?.into_iter().map(Into::into).collect() })
        })
        .await
    }

    async fn revoke(&self, request: Request<RevokeRequest>) -> Reply<RevokeResponse> {
        let rule = request.into_inner().rule.unwrap_or_default();
        self.call_async(|access| async move {
            access.revoke(rule.try_into()?).await.map(|()| RevokeResponse {})
        })
        .await
    }
}

fn encode_user(user: accounts::User) -> User {
    let accounts::User { name, is_admin, verifiers, produce_rate, fetch_rate, .. } = user;
    User { name, admin: is_admin, has_password: !verifiers.is_empty(), produce_rate, fetch_rate }
}

fn encode_token(token: accounts::Token) -> Token {
    let accounts::Token { id, user, note, create_time, expire_time, .. } = token;
    Token { id, user, note, create_time, expire_time }
}
